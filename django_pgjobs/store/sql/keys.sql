-- The state of a rule's key, and the line of jobs behind it.
--
-- Under an old snapshot, a row that is updated again and again gets slower to find each time. So a key is
-- locked through a row that never changes, and its state is replaced by a row of a higher generation.
-- Keys are always locked in sorted order.
--
-- The state is an object with `kind` and, as the kind needs them:
--   limit, per   the rule's numbers, as the last job to ask gave them
--   running      {job id: claim}. An entry counts only while that claim holds that job, so a slot is freed
--                on every way out, without a write
--   starts       [[moment, count], ...]: the starts that are still inside a rate's window
--   woken        {job id: moment}: jobs sent back to their lanes, which have a slot reserved until then
--   fronts       {priority: position}: where the waiting jobs of each priority begin, past the dead rows
--   line         the first ticket of an ordered key, and the snapshot in which it was first
--   job, until   the job that an enqueue merges into, and for how long
-- Moments are microseconds.

CREATE OR REPLACE FUNCTION pgjobs_key_state(name text) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce((SELECT state FROM pgjobs_rule_state WHERE key = name ORDER BY generation DESC LIMIT 1), '{}');
END $$;

CREATE OR REPLACE FUNCTION pgjobs_lock_key(name text) RETURNS jsonb
LANGUAGE plpgsql AS $$
BEGIN
    LOOP
        PERFORM FROM pgjobs_rule_key WHERE key = name FOR UPDATE;
        EXIT WHEN FOUND;
        INSERT INTO pgjobs_rule_key (key) VALUES (name) ON CONFLICT DO NOTHING;
        IF FOUND THEN
            RETURN '{}';
        END IF;
    END LOOP;
    RETURN pgjobs_key_state(name);
END $$;

-- The generation is also the time of the write, so a key that is cleaned up and used again starts
-- above its dead rows.
CREATE OR REPLACE FUNCTION pgjobs_save_key(name text, new_state jsonb) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    WITH old AS (
        DELETE FROM pgjobs_rule_state
        WHERE ctid = (SELECT ctid FROM pgjobs_rule_state WHERE key = name ORDER BY generation DESC LIMIT 1)
        RETURNING generation)
    INSERT INTO pgjobs_rule_state (key, generation, state)
    VALUES (name, greatest((SELECT generation + 1 FROM old), pgjobs_micros(clock_timestamp())), new_state);
END $$;

CREATE OR REPLACE FUNCTION pgjobs_take_tickets(ids bigint[]) RETURNS void
LANGUAGE plpgsql /* pinned plans */ AS $$
BEGIN
    INSERT INTO pgjobs_ticket (key, job_id)
    SELECT rule.key, job.id FROM pgjobs_job job, jsonb_to_recordset(job.rules) rule (kind text, key text)
    WHERE job.id = ANY (ids) AND rule.kind IN ('ordered', 'unrouted')
    ON CONFLICT DO NOTHING;
END $$;

-- Brings `line` up to date: its `first` is the lowest committed ticket of the key, or null.
-- Like a bookmark it reads on from the last first, and finds late commits by their transactions.
CREATE OR REPLACE FUNCTION pgjobs_line(name text, line jsonb) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
    life text := pgjobs_life();
    snapshot pg_snapshot := pg_current_snapshot();
    start bigint := 0;
BEGIN
    IF line ->> 'life' = life THEN
        SELECT least((line ->> 'first')::bigint, min(ticket.job_id)) INTO start
        FROM (SELECT * FROM pgjobs_finished_between((line ->> 'snapshot')::pg_snapshot, snapshot)
              -- A snapshot does not list the transaction that took it.
              UNION ALL
              SELECT x::text::xid8, (x + 1)::text::xid8
              FROM unnest(ARRAY[(line ->> 'txid')::bigint, pg_current_xact_id_if_assigned()::text::bigint]) x
             ) finished, LATERAL (
            SELECT job_id FROM pgjobs_ticket
            WHERE key = name AND txid > '0' AND txid >= finished.low AND txid < finished.high
            ORDER BY txid OFFSET 0) ticket;
    END IF;
    RETURN jsonb_build_object(
        'life', life, 'snapshot', snapshot, 'txid', pg_current_xact_id_if_assigned(),
        'first', (SELECT job_id FROM pgjobs_ticket
                  WHERE key = name AND job_id >= start AND (SELECT true FROM pgjobs_job WHERE id = job_id)
                  ORDER BY job_id LIMIT 1));
END $$;

-- Drops from a state what no longer counts.
CREATE OR REPLACE FUNCTION pgjobs_refresh_key(name text, state jsonb) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    moment bigint := pgjobs_micros(clock_timestamp());
BEGIN
    IF state -> 'running' <> '{}' THEN
        state := jsonb_set(state, '{running}', (
            SELECT coalesce(jsonb_object_agg(key, value), '{}') FROM jsonb_each(state -> 'running')
            WHERE (SELECT claim FROM pgjobs_job WHERE id = key::bigint) = value::bigint));
    END IF;
    IF state -> 'woken' <> '{}' THEN
        state := jsonb_set(state, '{woken}', (
            SELECT coalesce(jsonb_object_agg(key, value), '{}') FROM jsonb_each(state -> 'woken')
            WHERE value::bigint > moment AND (SELECT waiting_for IS NULL FROM pgjobs_job WHERE id = key::bigint)));
    END IF;
    IF state ? 'starts' THEN
        state := jsonb_set(state, '{starts}', jsonb_path_query_array(
            state -> 'starts', 'strict $[*] ? (@[0] > $oldest)',
            jsonb_build_object('oldest', moment - (state -> 'per')::numeric * 1000000)));
    END IF;
    IF state ->> 'kind' IN ('ordered', 'unrouted') THEN
        state := jsonb_set(state, '{line}', pgjobs_line(name, state -> 'line'));
    END IF;
    RETURN state;
END $$;

CREATE OR REPLACE FUNCTION pgjobs_size(object jsonb) RETURNS int
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    IF coalesce(object, '{}') = '{}' THEN
        RETURN 0;
    END IF;
    RETURN (SELECT count(*) FROM jsonb_object_keys(object));
END $$;

-- How many more jobs the key lets start now.
CREATE OR REPLACE FUNCTION pgjobs_room(state jsonb) RETURNS int
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    IF state ? 'starts' THEN
        RETURN (state -> 'limit')::int
            - (SELECT coalesce(sum((start -> 1)::int), 0) FROM jsonb_array_elements(state -> 'starts') start);
    END IF;
    RETURN (state -> 'limit')::int - pgjobs_size(state -> 'running');
END $$;

-- Sends as many waiting jobs back to their lanes as the key has room for, due at `due` if that is given.
-- When a rate has no room, it sends those that will fit at the next opening, due then.
CREATE OR REPLACE FUNCTION pgjobs_wake_key(name text, state jsonb, due timestamptz) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    room int;
    front record;
    woken jsonb;
    rest jsonb;
BEGIN
    IF state ->> 'kind' = 'ordered' THEN
        IF pgjobs_room(state) > 0 AND state #>> '{line, first}' IS NOT NULL THEN
            PERFORM pgjobs_unpark(ARRAY[(state #>> '{line, first}')::bigint], name);
        END IF;
        RETURN state;
    ELSIF coalesce(state -> 'fronts', '{}') = '{}' THEN
        RETURN state;
    END IF;

    room := pgjobs_room(state) - pgjobs_size(state -> 'woken');
    IF room <= 0 AND state -> 'starts' <> '[]' AND pgjobs_size(state -> 'woken') = 0 THEN
        room := (state #> '{starts, 0, 1}')::int;
        due := pgjobs_moment((state #> '{starts, 0, 0}')::bigint) + (state -> 'per')::float8 * interval '1 second';
    END IF;
    FOR front IN
        SELECT key::smallint AS priority, pgjobs_moment((value -> 0)::bigint) AS run_at, (value -> 1)::bigint AS id
        FROM jsonb_each(state -> 'fronts') ORDER BY 1 DESC
    LOOP
        EXIT WHEN room <= 0;
        WITH sent AS (
            UPDATE pgjobs_job SET waiting_for = NULL, run_at = coalesce(due, run_at)
            WHERE id = ANY (ARRAY(
                SELECT id FROM pgjobs_job
                WHERE waiting_for = name AND priority = front.priority AND (run_at, id) >= (front.run_at, front.id)
                ORDER BY run_at, id LIMIT room FOR NO KEY UPDATE SKIP LOCKED))
            RETURNING id)
        -- The reservation lapses, in case nobody serves the job's queue.
        SELECT coalesce(jsonb_object_agg(id, pgjobs_micros(coalesce(due, clock_timestamp())) + 1000000), '{}')
        INTO woken FROM sent;
        SELECT jsonb_build_object(priority, ARRAY[pgjobs_micros(run_at), id]) INTO rest FROM pgjobs_job
        WHERE waiting_for = name AND priority = front.priority AND (run_at, id) >= (front.run_at, front.id)
        ORDER BY run_at, id LIMIT 1;
        state := state || jsonb_build_object(
            'woken', coalesce(state -> 'woken', '{}') || woken,
            'fronts', ((state -> 'fronts') - front.priority::text) || coalesce(rest, '{}'));
        room := room - pgjobs_size(woken);
        PERFORM pgjobs_wake_workers();
    END LOOP;
    RETURN state;
END $$;

-- Notes that a job waits at this position.
CREATE OR REPLACE FUNCTION pgjobs_note_waiting(state jsonb, priority smallint, run_at timestamptz, id bigint)
RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
DECLARE
    place jsonb := to_jsonb(ARRAY[pgjobs_micros(run_at), id]);
BEGIN
    IF state ->> 'kind' = 'ordered' OR state #> ARRAY['fronts', priority::text] <= place THEN
        RETURN state;
    END IF;
    RETURN jsonb_set(state, '{fronts}', coalesce(state -> 'fronts', '{}') || jsonb_build_object(priority, place));
END $$;

CREATE OR REPLACE FUNCTION pgjobs_unpark(ids bigint[], reason text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE pgjobs_job SET waiting_for = NULL WHERE id = ANY (ARRAY(
        SELECT id FROM pgjobs_job WHERE id = ANY (ids) AND (waiting_for = reason) IS TRUE
        FOR NO KEY UPDATE SKIP LOCKED));
    IF FOUND THEN
        PERFORM pgjobs_wake_workers();
    END IF;
END $$;

-- Called after a commit that may have freed these keys. Taking each lock waits for a claim that saw the
-- key as taken and is parking a job on it, so no wake-up is missed.
CREATE OR REPLACE FUNCTION pgjobs_wake(keys text[]) RETURNS void
LANGUAGE plpgsql /* pinned plans */ AS $$
DECLARE
    name text;
    state jsonb;
BEGIN
    FOR name IN SELECT DISTINCT key COLLATE "C" FROM unnest(keys) key ORDER BY 1 LOOP
        state := pgjobs_lock_key(name);
        CONTINUE WHEN state ->> 'kind' IS DISTINCT FROM 'ordered' AND coalesce(state -> 'fronts', '{}') = '{}';
        PERFORM pgjobs_save_key(name, pgjobs_wake_key(name, pgjobs_refresh_key(name, state), NULL));
    END LOOP;
END $$;
