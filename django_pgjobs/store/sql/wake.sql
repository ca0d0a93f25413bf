-- Sending parked jobs back to their lanes. A job is parked on a key, and woken from it, only under that key's
-- lock. Nothing here waits for a job's row: one that is locked is left to the next wake-up or to the sweep.

CREATE OR REPLACE FUNCTION pgjobs_unpark(ids bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE pgjobs_job SET waiting_for = NULL WHERE id = ANY (ARRAY(
        SELECT id FROM pgjobs_job WHERE id = ANY (ids) AND (waiting_for IS NULL) IS FALSE
        FOR NO KEY UPDATE SKIP LOCKED));
    IF FOUND THEN
        PERFORM pgjobs_wake_workers();
    END IF;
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

CREATE OR REPLACE FUNCTION pgjobs_may_have_waiters(state jsonb) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT (state ->> 'kind' = 'ordered' OR state -> 'fronts' <> '{}') IS TRUE
$$;

-- Wakes the first `most` jobs that wait for a key, due at `due` if that is given, and reserves them slots.
CREATE OR REPLACE FUNCTION pgjobs_wake_front(key_name text, state jsonb, most int, due timestamptz) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    -- A reservation lapses, in case nobody serves the job's queue.
    lapses bigint := pgjobs_micros(coalesce(due, clock_timestamp())) + 1000000;
    front record;
    woken jsonb;
    rest jsonb;
BEGIN
    FOR front IN
        SELECT key::smallint AS priority, pgjobs_moment((value -> 0)::bigint) AS run_at, (value -> 1)::bigint AS id
        FROM jsonb_each(state -> 'fronts') ORDER BY 1 DESC
    LOOP
        EXIT WHEN most <= 0;
        WITH sent AS (
            UPDATE pgjobs_job SET waiting_for = NULL, run_at = coalesce(due, run_at)
            WHERE id = ANY (ARRAY(
                SELECT id FROM pgjobs_job
                WHERE waiting_for = key_name AND priority = front.priority AND (run_at, id) >= (front.run_at, front.id)
                ORDER BY run_at, id LIMIT most FOR NO KEY UPDATE SKIP LOCKED))
            RETURNING id)
        SELECT coalesce(jsonb_object_agg(id, lapses), '{}') INTO woken FROM sent;
        SELECT jsonb_build_object(priority, ARRAY[pgjobs_micros(run_at), id]) INTO rest FROM pgjobs_job
        WHERE waiting_for = key_name AND priority = front.priority AND (run_at, id) >= (front.run_at, front.id)
        ORDER BY run_at, id LIMIT 1;
        state := state || jsonb_build_object(
            'woken', coalesce(state -> 'woken', '{}') || woken,
            'fronts', ((state -> 'fronts') - front.priority::text) || coalesce(rest, '{}'));
        most := most - pgjobs_size(woken);
    END LOOP;
    PERFORM pgjobs_wake_workers();
    RETURN state;
END $$;

-- Wakes as many jobs as a refreshed key has room for, due at `due` if that is given.
CREATE OR REPLACE FUNCTION pgjobs_wake_key(key_name text, state jsonb, due timestamptz) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    reserved int;
    room int;
BEGIN
    IF NOT pgjobs_may_have_waiters(state) THEN
        RETURN state - 'stalled';
    END IF;
    reserved := pgjobs_size(state -> 'woken');
    room := pgjobs_room(state) - reserved;
    IF state ->> 'kind' = 'ordered' THEN
        PERFORM pgjobs_unpark(ARRAY[id]) FROM pgjobs_job
        WHERE room > 0 AND id = (state #>> '{line, first}')::bigint AND (waiting_for = key_name) IS TRUE;
    ELSIF room > 0 AND state ? 'stalled' THEN
        -- The front may be all jobs of a paused queue. Let many go, unreserved, to reach those behind them.
        state := pgjobs_wake_front(key_name, state, 1000, due)
            || jsonb_build_object('woken', coalesce(state -> 'woken', '{}'));
        state := pgjobs_wake_front(key_name, state, room, due);
    ELSIF room > 0 THEN
        state := pgjobs_wake_front(key_name, state, least(room, 1000), due);
    ELSIF state -> 'starts' <> '[]' AND reserved = 0 THEN
        -- Nothing frees a rate but time. Those that fit its next opening are due then, and their claim
        -- wakes the next ones.
        state := pgjobs_wake_front(key_name, state, least((state #> '{starts, 0, 1}')::int, 1000),
            pgjobs_moment((state #> '{starts, 0, 0}')::bigint) + (state -> 'per')::float8 * interval '1 second');
    END IF;
    RETURN state - 'stalled';
END $$;

-- Called after a commit that may have freed these keys. Taking the locks waits for a claim that saw a
-- key as taken and is parking a job on it, so no wake-up is missed.
CREATE OR REPLACE FUNCTION pgjobs_wake(keys text[]) RETURNS void
LANGUAGE plpgsql /* pinned plans */ AS $$
DECLARE
    key record;
    names text[] := '{}';
    states jsonb[] := '{}';
BEGIN
    PERFORM pgjobs_lock_keys(keys);
    FOR key IN
        SELECT key_name, state FROM (SELECT DISTINCT unnest(keys) COLLATE "C") given (key_name), pgjobs_newest_state(key_name)
        WHERE pgjobs_may_have_waiters(state)
    LOOP
        names := names || key.key_name::text;
        states := states || pgjobs_wake_key(key.key_name, pgjobs_refresh_key(key.key_name, key.state), NULL);
    END LOOP;
    IF cardinality(names) > 0 THEN
        PERFORM pgjobs_save_keys(names, states);
    END IF;
END $$;

-- Removes the tickets and dependencies of jobs, given as [{id, rules}, ...], that have left the job table
-- with this outcome. Returns the keys to wake once that has committed.
CREATE OR REPLACE FUNCTION pgjobs_leave_rules(jobs jsonb, outcome text) RETURNS text[]
LANGUAGE plpgsql AS $$
DECLARE
    tickets tid[];
    children bigint[];
    keys text[];
BEGIN
    SELECT array_agg((SELECT ctid FROM pgjobs_ticket WHERE key = rule.key AND job_id = job.id))
               FILTER (WHERE kind IN ('ordered', 'unrouted') AND NOT (outcome = 'dead' AND rule.strict IS TRUE)),
           array_agg(job.id) FILTER (WHERE kind = 'parents' AND outcome <> 'dead'),
           -- A job that ends without running may have been the one that a rate woke.
           array_agg(rule.key) FILTER (WHERE kind IN ('concurrency', 'ordered')
                                          OR (kind = 'rate' AND outcome IN ('cancelled', 'expired')))
    INTO tickets, children, keys
    FROM jsonb_to_recordset(jobs) job (id bigint, rules jsonb),
        jsonb_to_recordset(job.rules) rule (kind text, key text, "strict" boolean);
    IF tickets IS NOT NULL THEN
        DELETE FROM pgjobs_ticket WHERE ctid = ANY (tickets);
    END IF;
    IF children IS NOT NULL THEN
        PERFORM pgjobs_unlink_parents(children);
    END IF;
    RETURN coalesce(keys, '{}');
END $$;
