-- The state of a rule's key.
--
-- Under an old snapshot, a row that is updated again and again gets slower to find each time. So a key is
-- locked through a row that never changes, and its state is replaced by a row of a higher generation.
--
-- The state is an object with `kind` and, as the kind needs them:
--   limit, per   the rule's numbers, as the last job to ask gave them
--   running      {job id: claim}. An entry counts only while that claim holds that job, so a slot is freed
--                on every way out, without a write
--   starts       {moment: count}: the starts that are still inside a rate's window
--   woken        {job id: moment}: jobs sent back to their lanes, which have a slot reserved until then
--   stalled      the last refresh found a reservation that had lapsed unused
--   fronts       {priority: position}: where the waiting jobs of each priority begin, past the dead rows
--   line         the first ticket of an ordered key, and what `lines.sql` needs to find the next
--   last_parked  the highest id that has waited for an ordered key
--   job, until   the job that an enqueue merges into, and for how long; `debounce.sql` has the rest
-- Moments are microseconds.

-- Locks keys, creating those that are new. Always in sorted order, so two calls cannot deadlock.
CREATE OR REPLACE FUNCTION pgjobs_lock_keys(names text[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    -- A conflicting row is locked even though the condition keeps it from being updated.
    INSERT INTO pgjobs_rule_key (key) SELECT DISTINCT key_name COLLATE "C" FROM unnest(names) key_name ORDER BY 1
    ON CONFLICT (key) DO UPDATE SET key = excluded.key WHERE false;
END $$;

-- A key's newest row, if it has one. Inlined into its callers.
CREATE OR REPLACE FUNCTION pgjobs_newest_state(key_name text)
RETURNS TABLE (address tid, generation bigint, state jsonb) LANGUAGE sql STABLE AS $$
    SELECT ctid, generation, state FROM pgjobs_rule_state WHERE key = key_name ORDER BY generation DESC LIMIT 1
$$;

CREATE OR REPLACE FUNCTION pgjobs_key_state(key_name text) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce((SELECT state FROM pgjobs_newest_state(key_name)), '{}');
END $$;

-- The generation is also the time of the write, so a key that is cleaned up and used again starts
-- above its dead rows.
CREATE OR REPLACE FUNCTION pgjobs_save_keys(names text[], states jsonb[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    moment bigint := pgjobs_micros(clock_timestamp());
BEGIN
    WITH change AS (
        SELECT given.*, newest.address, newest.generation
        FROM unnest(names, states) given (key_name, state) LEFT JOIN pgjobs_newest_state(given.key_name) newest ON true),
    replaced AS (DELETE FROM pgjobs_rule_state WHERE ctid = ANY (ARRAY(SELECT address FROM change)))
    INSERT INTO pgjobs_rule_state (key, generation, state)
    SELECT key_name, greatest(generation + 1, moment), state FROM change;
END $$;

CREATE OR REPLACE FUNCTION pgjobs_save_key(key_name text, state jsonb) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pgjobs_save_keys(ARRAY[key_name], ARRAY[state]);
END $$;

-- The keys that a claim must take for a job with these rules. Inlined into its callers.
CREATE OR REPLACE FUNCTION pgjobs_claim_keys(rules jsonb) RETURNS TABLE (key text, numbers jsonb)
LANGUAGE sql IMMUTABLE AS $$
    SELECT rule ->> 'key', rule - '{key, label, strict}'::text[] FROM jsonb_array_elements(rules) rule
    WHERE rule ? 'limit'
$$;

-- Drops from the states of these keys what no longer counts.
CREATE OR REPLACE FUNCTION pgjobs_refresh_keys(names text[], states jsonb[]) RETURNS jsonb[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    moment bigint := pgjobs_micros(clock_timestamp());
BEGIN
    states := ARRAY(
        SELECT state - '{running, starts, woken, stalled}'::text[] || jsonb_strip_nulls(jsonb_build_object(
            'running', CASE WHEN state ? 'running' THEN (
                SELECT jsonb_object_agg(key, value) FROM jsonb_each(state -> 'running')
                WHERE (SELECT claim FROM pgjobs_job WHERE id = key::bigint) = value::bigint) END,
            'starts', CASE WHEN state ? 'starts' THEN (
                SELECT jsonb_object_agg(key, value) FROM jsonb_each(state -> 'starts')
                WHERE key::bigint > (SELECT moment - (state -> 'per')::float8 * 1000000)) END,
            'woken', reserved.woken, 'stalled', reserved.stalled))
        FROM unnest(states) state, LATERAL (
            SELECT jsonb_object_agg(key, value) FILTER (WHERE value::bigint > moment) AS woken,
                   nullif(bool_or(value::bigint <= moment), false) AS stalled
            FROM jsonb_each(state -> 'woken')
            WHERE state ? 'woken' AND (SELECT waiting_for IS NULL FROM pgjobs_job WHERE id = key::bigint)) reserved);
    IF EXISTS (SELECT FROM unnest(states) state WHERE state ->> 'kind' = 'ordered') THEN
        RETURN pgjobs_refresh_lines(names, states);
    END IF;
    RETURN states;
END $$;

CREATE OR REPLACE FUNCTION pgjobs_fresh_state(key_name text) RETURNS jsonb
LANGUAGE plpgsql AS $$
BEGIN
    RETURN (pgjobs_refresh_keys(ARRAY[key_name], ARRAY[pgjobs_key_state(key_name)]))[1];
END $$;

CREATE OR REPLACE FUNCTION pgjobs_size(object jsonb) RETURNS int
LANGUAGE sql IMMUTABLE AS $$
    SELECT coalesce(jsonb_array_length(jsonb_path_query_array(object, '$.*')), 0)
$$;

-- Adds to one of a state's objects.
CREATE OR REPLACE FUNCTION pgjobs_add_to(state jsonb, member text, entries jsonb) RETURNS jsonb
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN jsonb_set(state, ARRAY[member], coalesce(state -> member, '{}') || entries);
END $$;

-- How many more jobs a refreshed key lets start now.
CREATE OR REPLACE FUNCTION pgjobs_room(state jsonb) RETURNS int
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    IF state ? 'starts' THEN
        RETURN (state -> 'limit')::int - (SELECT sum(value::int) FROM jsonb_each(state -> 'starts'));
    END IF;
    RETURN (state -> 'limit')::int - pgjobs_size(state -> 'running');
END $$;
