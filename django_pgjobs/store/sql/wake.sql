-- Sending parked jobs back to their lanes. A job is parked on a key, and woken from it, only under that key's
-- lock. Nothing here waits for a job's row: one that is locked is left to the next wake-up or to the sweep.

CREATE OR REPLACE FUNCTION pgjobs_unpark(ids bigint[], due timestamptz DEFAULT NULL) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE pgjobs_job SET waiting_for = NULL, run_at = coalesce(due, run_at) WHERE id = ANY (ARRAY(
        SELECT id FROM pgjobs_job WHERE id = ANY (ids) AND (waiting_for IS NULL) IS FALSE
        FOR NO KEY UPDATE SKIP LOCKED));
    IF FOUND THEN
        PERFORM pgjobs_wake_workers();
    END IF;
END $$;

-- Notes that jobs of one priority wait for a key. `front` is the first one's position.
CREATE OR REPLACE FUNCTION pgjobs_note_waiting(state jsonb, priority smallint, front bigint[], last_id bigint)
RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF state ->> 'kind' = 'ordered' THEN
        RETURN state || jsonb_build_object('last_parked', greatest((state -> 'last_parked')::bigint, last_id));
    ELSIF state #> ARRAY['fronts', priority::text] <= to_jsonb(front) THEN
        RETURN state;
    END IF;
    RETURN pgjobs_add_to(state, 'fronts', jsonb_build_object(priority, front));
END $$;

CREATE OR REPLACE FUNCTION pgjobs_may_have_waiters(state jsonb) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT (state -> 'fronts' <> '{}' OR (state #>> '{line, first}')::bigint <= (state -> 'last_parked')::bigint) IS TRUE
$$;

CREATE OR REPLACE FUNCTION pgjobs_unreserve(state jsonb, ids bigint[]) RETURNS jsonb
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    IF ids IS NOT NULL AND state -> 'woken' <> '{}' THEN
        RETURN jsonb_set(state, '{woken}', (state -> 'woken') - ids::text[]);
    END IF;
    RETURN state;
END $$;

-- Called after a commit that may have freed these keys. Taking the locks waits for a claim that saw a
-- key as taken and is parking a job on it, so no wake-up is missed.
CREATE OR REPLACE FUNCTION pgjobs_wake(keys text[]) RETURNS void
LANGUAGE plpgsql /* pinned plans */ AS $$
DECLARE
    names text[];
    states jsonb[];
BEGIN
    PERFORM pgjobs_lock_keys(keys);
    SELECT array_agg(key_name), array_agg(state) INTO names, states
    FROM (SELECT DISTINCT unnest(keys) COLLATE "C") given (key_name), pgjobs_newest_state(key_name)
    WHERE pgjobs_may_have_waiters(state);
    IF names IS NOT NULL THEN
        PERFORM pgjobs_wake_and_save(names, pgjobs_refresh_keys(names, states));
    END IF;
END $$;

-- Wakes as many jobs as each refreshed key has room for. The keys at the positions `slowed` pass on a
-- wake-up that a job could not use, and do so slowly: else two keys that fill in turn would move every waiting
-- job from one to the other each time.
CREATE OR REPLACE FUNCTION pgjobs_wake_and_save(names text[], states jsonb[], slowed int[] DEFAULT NULL)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    soon timestamptz := clock_timestamp() + interval '10 ms';
    state jsonb;
    k int := 0;
    room int;
    -- For each key, how many to wake from its front, and when they are due if not at once.
    counts int[] := array_fill(0, ARRAY[cardinality(names)]);
    dues timestamptz[] := array_fill(NULL::timestamptz, ARRAY[cardinality(names)]);
    -- The ordered keys that have room, and the first job of each.
    lines text[];
    firsts bigint[];
    opening record;
BEGIN
    FOREACH state IN ARRAY states LOOP
        k := k + 1;
        CONTINUE WHEN NOT pgjobs_may_have_waiters(state);
        room := pgjobs_room(state) - pgjobs_size(state -> 'woken');
        IF room > 0 AND state ? 'line' THEN
            lines := lines || names[k];
            firsts := firsts || (state #>> '{line, first}')::bigint;
        ELSIF room > 0 THEN
            counts[k] := least(room, 1000);
            dues[k] := CASE WHEN k = ANY (slowed) THEN soon END;
            IF state ? 'stalled' THEN
                -- The front may be all jobs of a paused queue. Let many go, unreserved, to reach those behind.
                states[k] := state || jsonb_build_object(
                    'fronts', (pgjobs_wake_fronts(names[k:k], ARRAY[state], '{1000}', dues[k:k]))[1] -> 'fronts');
            END IF;
        ELSIF state -> 'starts' <> '{}' AND pgjobs_size(state -> 'woken') = 0 THEN
            -- Nothing frees a rate but time. Those that fit its next opening are due then, and their claim
            -- wakes the next ones.
            SELECT key::bigint AS moment, value::int AS size INTO opening FROM jsonb_each(state -> 'starts') ORDER BY 1;
            counts[k] := least(opening.size, 1000);
            dues[k] := pgjobs_moment(opening.moment) + (state -> 'per')::float8 * interval '1 second';
        END IF;
    END LOOP;
    IF firsts IS NOT NULL THEN
        PERFORM pgjobs_unpark(ARRAY(SELECT job FROM unnest(lines, firsts) line (key_name, job)
                                    WHERE (SELECT waiting_for FROM pgjobs_job WHERE id = job) = key_name));
    END IF;
    IF 0 < ANY (counts) THEN
        states := pgjobs_wake_fronts(names, states, counts, dues);
    END IF;
    PERFORM pgjobs_save_keys(names, states);
END $$;

-- The members of a state's `fronts`, highest priority first. Inlined into its callers.
CREATE OR REPLACE FUNCTION pgjobs_fronts(state jsonb) RETURNS TABLE (priority smallint, run_at timestamptz, id bigint)
LANGUAGE sql STABLE AS $$
    SELECT key::smallint, pgjobs_moment((value -> 0)::bigint), (value -> 1)::bigint
    FROM jsonb_each(state -> 'fronts') ORDER BY 1 DESC
$$;

-- Wakes the first jobs that wait for each key, and reserves them slots. Returns the new states.
CREATE OR REPLACE FUNCTION pgjobs_wake_fronts(names text[], states jsonb[], counts int[], dues timestamptz[])
RETURNS jsonb[] LANGUAGE plpgsql AS $$
DECLARE
    -- A reservation lapses, in case nobody serves the job's queue.
    reservations jsonb[] := ARRAY(
        SELECT (SELECT jsonb_object_agg(id, lapses) FROM (
            SELECT job.id FROM pgjobs_fronts(state) front, LATERAL (
                SELECT id FROM pgjobs_job
                WHERE waiting_for = key_name AND priority = front.priority AND (run_at, id) >= (front.run_at, front.id)
                ORDER BY run_at, id LIMIT most FOR NO KEY UPDATE SKIP LOCKED) job
            LIMIT most) chosen)
        FROM unnest(names, states, counts, dues) given (key_name, state, most, due),
            LATERAL (SELECT pgjobs_micros(coalesce(due, clock_timestamp())) + 1000000) reservation (lapses));
BEGIN
    PERFORM pgjobs_unpark(array_agg(id::bigint), due)
    FROM unnest(reservations, dues) given (woken, due), jsonb_object_keys(woken) id GROUP BY due;
    RETURN ARRAY(
        SELECT CASE WHEN most = 0 THEN state ELSE
            jsonb_set(pgjobs_add_to(state, 'woken', coalesce(woken, '{}')), '{fronts}', (
                SELECT coalesce(jsonb_object_agg(front.priority, ARRAY[pgjobs_micros(job.run_at), job.id]), '{}')
                FROM pgjobs_fronts(state) front, LATERAL (
                    SELECT run_at, id FROM pgjobs_job
                    WHERE waiting_for = key_name AND priority = front.priority
                      AND (run_at, id) >= (front.run_at, front.id)
                    ORDER BY run_at, id LIMIT 1) job)) END
        FROM unnest(names, states, counts, reservations) given (key_name, state, most, woken));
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
           array_agg(rule.key) FILTER (WHERE kind IN ('concurrency', 'ordered', 'vacated')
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
