-- `Concurrency`, `Rate` and `Ordered` in a claim: each job gets all of its keys, or is parked with none.
-- Keys travel as two arrays, `names` and `states`, and `k` is a position in those.

-- Returns the ids of the jobs that get no keys. Those in `put_off` give up their reservations on `forgone`.
CREATE OR REPLACE FUNCTION pgjobs_take_keys(
    ids bigint[], put_off bigint[], forgone text[], token bigint, start_by bigint) RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    names text[];
    states jsonb[];
    first_unrouted bigint;
    share record;
    state jsonb;
    slowed int[];
    refused bigint[] := '{}';
BEGIN
    SELECT * INTO names, states, first_unrouted FROM pgjobs_open_keys(ids, put_off, forgone);
    IF names IS NULL THEN
        RETURN refused;
    END IF;
    -- What became of the jobs of each key and priority.
    FOR share IN
        SELECT k, priority, array_agg(id) FILTER (WHERE was_woken) AS woken,
               jsonb_object_agg(id, token) FILTER (WHERE blocker IS NULL) AS starting,
               array_agg(id) FILTER (WHERE blocker = k) AS parked, max(id) FILTER (WHERE blocker = k) AS last_id,
               min(ARRAY[pgjobs_micros(run_at), id]) FILTER (WHERE blocker = k) AS front,
               bool_or(was_woken AND blocker IS NOT NULL) AS passes_on
        FROM pgjobs_allot(ids, names, states, first_unrouted), unnest(needs) k GROUP BY k, priority
    LOOP
        state := pgjobs_unreserve(states[share.k], share.woken);
        IF share.starting IS NOT NULL THEN
            state := CASE state ->> 'kind'
                WHEN 'rate' THEN pgjobs_count_starts(state, pgjobs_size(share.starting), start_by)
                ELSE pgjobs_add_to(state, 'running', share.starting) END;
        END IF;
        IF share.parked IS NOT NULL THEN
            refused := refused || share.parked;
            state := pgjobs_note_waiting(state, share.priority, share.front, share.last_id);
        END IF;
        IF share.passes_on THEN
            slowed := slowed || share.k;
        END IF;
        states[share.k] := state;
    END LOOP;
    PERFORM pgjobs_wake_and_save(names, states, slowed);
    RETURN refused;
END $$;

-- Locks the keys of these jobs, and `forgone`, and returns them with their refreshed states.
-- Only single statements of workers ever lock these keys, so the wait for them is short.
CREATE OR REPLACE FUNCTION pgjobs_open_keys(
    ids bigint[], put_off bigint[], forgone text[], OUT names text[], OUT states jsonb[], OUT first_unrouted bigint)
LANGUAGE plpgsql AS $$
DECLARE
    given jsonb[];
    kinds text[];
BEGIN
    -- While a deploy changes a limit, the newest job's number counts.
    SELECT array_agg(key), array_agg(numbers), array_agg(numbers ->> 'kind') INTO names, given, kinds
    FROM (SELECT DISTINCT ON (1) key COLLATE "C", numbers FROM (
              SELECT rule.*, id FROM pgjobs_job, pgjobs_claim_keys(rules) rule WHERE id = ANY (ids)
              UNION ALL
              SELECT unnest(forgone), '{}', 0) wanted
          ORDER BY 1, id DESC) sorted;
    IF names IS NULL THEN
        RETURN;
    END IF;
    -- A job that has no rules yet may turn out to be ahead in any line. It must be looked for first:
    -- if it has been routed by then, its ticket is there to see.
    IF 'ordered' = ANY (kinds) THEN
        first_unrouted := pgjobs_first_unrouted();
    END IF;
    PERFORM pgjobs_lock_keys(names);
    states := pgjobs_refresh_keys(names, ARRAY(
        SELECT pgjobs_unreserve(coalesce(newest.state, '{}'), put_off) || numbers
        FROM unnest(names, given) key (key_name, numbers) LEFT JOIN pgjobs_newest_state(key_name) newest ON true));
    IF 'rate' = ANY (kinds) THEN
        states := pgjobs_take_back_starts(ids, names, states);
    END IF;
END $$;

-- The jobs that have keys, in the order that they are served. `needs` are their positions, narrowest key
-- first, since a job should wait on the key that it shares with the fewest others.
CREATE OR REPLACE FUNCTION pgjobs_contenders(ids bigint[], names text[])
RETURNS TABLE (id bigint, priority smallint, run_at timestamptz, needs int[])
LANGUAGE sql STABLE AS $$
    SELECT id, priority, run_at, ARRAY(
        SELECT ((SELECT jsonb_object_agg(key_name, k) FROM unnest(names) WITH ORDINALITY key (key_name, k)) -> key)::int
        FROM pgjobs_claim_keys(rules) ORDER BY numbers ->> 'kind' <> 'ordered', numbers -> 'limit')
    FROM pgjobs_job WHERE id = ANY (ids) ORDER BY priority DESC, run_at, id
$$;

-- Shares out the room that the keys have, and unclaims each job that has a `blocker`. It changes no state.
CREATE OR REPLACE FUNCTION pgjobs_allot(ids bigint[], names text[], states jsonb[], first_unrouted bigint)
RETURNS TABLE (id bigint, priority smallint, run_at timestamptz, needs int[], was_woken boolean, blocker int)
LANGUAGE plpgsql AS $$
DECLARE
    rooms int[];
    reserved int[];
    firsts bigint[];
    refused bigint[] := '{}';
    refusals jsonb[] := '{}';
    k int;
BEGIN
    SELECT array_agg(pgjobs_room(state)), array_agg(pgjobs_size(state -> 'woken')),
           array_agg((state #>> '{line, first}')::bigint)
    INTO rooms, reserved, firsts FROM unnest(states) state;
    FOR id, priority, run_at, needs IN SELECT * FROM pgjobs_contenders(ids, names) LOOP
        was_woken := false;
        blocker := NULL;
        FOREACH k IN ARRAY needs LOOP
            IF reserved[k] > 0 AND states[k] -> 'woken' ? id::text THEN
                was_woken := true;
                reserved[k] := reserved[k] - 1;
            END IF;
        END LOOP;
        -- Newcomers respect reservations. Woken jobs do not, or two could block each other for ever.
        FOREACH k IN ARRAY needs LOOP
            IF rooms[k] <= (CASE WHEN was_woken THEN 0 ELSE reserved[k] END) OR firsts[k] < id THEN
                blocker := k;
                EXIT;
            END IF;
        END LOOP;

        IF blocker IS NOT NULL THEN
            refused := refused || id;
            refusals := refusals || jsonb_build_object('waiting_for', names[blocker]);
        ELSIF first_unrouted < id AND states[needs[1]] ? 'line' THEN
            -- Nothing would wake it when that job is routed, so it looks again.
            blocker := needs[1];
            refused := refused || id;
            refusals := refusals || jsonb_build_object('run_at', clock_timestamp() + interval '20 ms');
        ELSE
            FOREACH k IN ARRAY needs LOOP
                rooms[k] := rooms[k] - 1;
            END LOOP;
        END IF;
        RETURN NEXT;
    END LOOP;
    IF cardinality(refused) > 0 THEN
        PERFORM pgjobs_unclaim(refused, refusals);
    END IF;
END $$;

-- Counts starts under a rate at the latest moment that they can happen, rounded up so that the state stays
-- small. A negative `count` takes back starts that were counted with the same `start_by`.
CREATE OR REPLACE FUNCTION pgjobs_count_starts(state jsonb, count int, start_by bigint) RETURNS jsonb
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    step bigint := greatest(1, (state -> 'per')::numeric * 1000000 / 100);
    moment text := (start_by / step + 1) * step;
    total int := coalesce((state -> 'starts' -> moment)::int, 0) + count;
BEGIN
    RETURN CASE WHEN total > 0 THEN pgjobs_add_to(state, 'starts', jsonb_build_object(moment, total))
                ELSE state #- ARRAY['starts', moment] END;
END $$;

-- A job that a worker handed back unstarted has its counted start turned into a reservation. That serves
-- only the current claim, which has the job: it lapses at the moment 0, and `pgjobs_take_keys` removes it.
CREATE OR REPLACE FUNCTION pgjobs_take_back_starts(ids bigint[], names text[], states jsonb[]) RETURNS jsonb[]
LANGUAGE plpgsql AS $$
DECLARE
    job record;
BEGIN
    FOR job IN
        SELECT id, (options -> 'unused_start')::bigint AS start_by, array_position(names, key) AS k
        FROM pgjobs_job, pgjobs_claim_keys(rules)
        WHERE id = ANY (ids) AND options ? 'unused_start' AND numbers ->> 'kind' = 'rate'
    LOOP
        states[job.k] := pgjobs_add_to(
            pgjobs_count_starts(states[job.k], -1, job.start_by), 'woken', jsonb_build_object(job.id, 0));
        UPDATE pgjobs_job SET options = options - 'unused_start' WHERE id = job.id;
    END LOOP;
    RETURN states;
END $$;
