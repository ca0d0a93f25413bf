-- The checks that a claim makes before it lets a job run: twins, `Debounce`, expiry, parents, and then keys.
-- A refusal is an object with the `waiting_for` that parks the job, the `run_at` that puts it off, or neither.

-- Undoes the claim of jobs.
CREATE OR REPLACE FUNCTION pgjobs_unclaim(ids bigint[], refusals jsonb[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    -- A join would let the planner read the job table first.
    by_id jsonb := (SELECT jsonb_object_agg(id, refusal) FROM unnest(ids, refusals) given (id, refusal));
BEGIN
    UPDATE pgjobs_job SET
        claim = NULL, attempts = attempts - 1,
        started_at = CASE WHEN attempts > 1 OR options ? 'began' THEN started_at END,
        waiting_for = by_id -> id::text ->> 'waiting_for',
        run_at = coalesce((by_id -> id::text ->> 'run_at')::timestamptz, run_at)
    WHERE id = ANY (ids);
END $$;

-- Takes back from the claim those of its jobs that may not run now, and returns their ids.
-- The worker promises to start a job that has a rate within `start_within` seconds, or not at all.
CREATE OR REPLACE FUNCTION pgjobs_admit(ids bigint[], token bigint, start_within float8) RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    job record;
    refusal jsonb;
    refused bigint[] := '{}';
    refusals jsonb[] := '{}';
    ended bigint[] := '{}';
    outcomes text[] := '{}';
    passed bigint[] := '{}';
    -- The keys of jobs that stop short of them, and so must pass on any wake-up that they were given.
    forgone text[] := '{}';
BEGIN
    FOR job IN
        SELECT id, rules, expires_at FROM pgjobs_job WHERE id = ANY (ids)
        ORDER BY rules @> '[{"kind": "twin"}]' DESC NULLS LAST
    LOOP
        refusal := NULL;
        IF job.rules @> '[{"kind": "twin"}]' THEN
            refusal := pgjobs_settle_twin(job.id, token);
        END IF;
        IF refusal IS NULL AND job.rules @> '[{"kind": "debounce"}]' THEN
            refusal := pgjobs_await_quiet(job.id, job.rules);
            job.expires_at := (SELECT expires_at FROM pgjobs_job WHERE id = job.id);
        END IF;
        IF refusal IS NULL AND job.expires_at <= statement_timestamp() THEN
            refusal := '{"outcome": "expired"}';
        END IF;
        IF refusal IS NULL AND job.rules @> '[{"kind": "parents"}]' THEN
            refusal := pgjobs_await_parents(job.id);
        END IF;
        IF refusal IS NULL AND job.rules @> '[{"follows": true}]' THEN
            refusal := '{"outcome": "succeeded"}';
        END IF;

        IF refusal IS NULL THEN
            passed := passed || job.id;
            CONTINUE;
        END IF;
        refused := refused || job.id;
        refusals := refusals || refusal;
        IF refusal ? 'outcome' THEN
            ended := ended || job.id;
            outcomes := outcomes || (refusal ->> 'outcome');
        ELSIF NOT refusal ? 'waiting_for' THEN
            forgone := forgone || ARRAY(SELECT key FROM pgjobs_claim_keys(job.rules));
        END IF;
    END LOOP;

    IF cardinality(refused) > 0 THEN
        PERFORM pgjobs_unclaim(refused, refusals);
    END IF;
    IF cardinality(ended) > 0 THEN
        forgone := forgone || pgjobs_end_unrun(ended, outcomes);
    END IF;
    RETURN refused || pgjobs_take_keys(passed, refused, forgone, token, start_within);
END $$;

-- Archives jobs that a claim has found will never run. Returns their keys.
CREATE OR REPLACE FUNCTION pgjobs_end_unrun(ids bigint[], outcomes text[]) RETURNS text[]
LANGUAGE plpgsql AS $$
DECLARE
    ending record;
    results jsonb;
    keys text[] := '{}';
BEGIN
    FOR ending IN SELECT outcome, array_agg(id) AS jobs FROM unnest(ids, outcomes) given (id, outcome) GROUP BY 1 LOOP
        results := NULL;
        IF ending.outcome = 'cancelled' THEN
            PERFORM pgjobs_explain_orphans(ending.jobs);
        ELSIF ending.outcome = 'succeeded' THEN
            SELECT jsonb_object_agg(child_id, result::text) INTO results
            FROM pgjobs_dependency WHERE child_id = ANY (ending.jobs);
        END IF;
        keys := keys || (pgjobs_archive(ending.jobs, NULL, ending.outcome, results, true)).keys;
    END LOOP;
    RETURN keys;
END $$;

-- Locks the keys of these jobs, and `others`, and returns them sorted with their refreshed states.
-- Only single statements of workers ever lock these keys, so the wait for them is short.
CREATE OR REPLACE FUNCTION pgjobs_open_keys(
    ids bigint[], others text[], OUT names text[], OUT states jsonb[], OUT first_unrouted bigint)
LANGUAGE plpgsql AS $$
DECLARE
    given jsonb[];
    any_ordered boolean;
BEGIN
    -- While a deploy changes a limit, the newest job's number counts.
    SELECT array_agg(key), array_agg(numbers), bool_or(numbers ->> 'kind' = 'ordered') INTO names, given, any_ordered
    FROM (SELECT DISTINCT ON (1) key COLLATE "C", numbers FROM (
              SELECT rule.*, id FROM pgjobs_job, pgjobs_claim_keys(rules) rule WHERE id = ANY (ids)
              UNION ALL
              SELECT unnest(others), '{}', 0) wanted
          ORDER BY 1, id DESC) sorted;
    IF names IS NULL THEN
        RETURN;
    END IF;
    -- A job that has no rules yet may turn out to be ahead in any line. It must be looked for first:
    -- if it has been routed by then, its ticket is there to see.
    IF any_ordered THEN
        first_unrouted := pgjobs_first_unrouted();
    END IF;
    PERFORM pgjobs_lock_keys(names);
    states := ARRAY(
        SELECT pgjobs_refresh_key(key_name, coalesce(newest.state, '{}') || numbers)
        FROM unnest(names, given) key (key_name, numbers) LEFT JOIN pgjobs_newest_state(key_name) newest ON true);
END $$;

-- The jobs that have keys, in the order that they are served. `needs` are positions in `names`, narrowest
-- key first, since a job should wait on the key that it shares with the fewest others.
CREATE OR REPLACE FUNCTION pgjobs_contenders(ids bigint[], names text[])
RETURNS TABLE (id bigint, priority smallint, run_at timestamptz, unused_start bigint, needs int[])
LANGUAGE plpgsql STABLE AS $$
DECLARE
    positions jsonb := (SELECT jsonb_object_agg(key_name, k) FROM unnest(names) WITH ORDINALITY key (key_name, k));
BEGIN
    RETURN QUERY
    SELECT job.id, job.priority, job.run_at,
        CASE WHEN options ? 'unused_start' THEN (options -> 'counted_at')::bigint END,
        ARRAY(SELECT (positions -> key)::int FROM pgjobs_claim_keys(rules)
              ORDER BY numbers ->> 'kind' <> 'ordered', numbers -> 'limit')
    FROM pgjobs_job job WHERE job.id = ANY (ids) ORDER BY job.priority DESC, job.run_at, job.id;
END $$;

-- Gives each job all of its keys, or parks it with none, and returns the ids of those that get none.
-- The jobs in `withdrawn` give up their reservations on the keys in `forgone`.
CREATE OR REPLACE FUNCTION pgjobs_take_keys(
    ids bigint[], withdrawn bigint[], forgone text[], token bigint, start_within float8) RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    latest bigint := pgjobs_micros(statement_timestamp()) + start_within * 1000000;
    names text[];
    states jsonb[];
    first_unrouted bigint;
    rooms int[];
    taken int[];
    delays timestamptz[];
    refused bigint[] := '{}';
    refusals jsonb[] := '{}';
    rated bigint[] := '{}';
    job record;
    k int;
    blocker int;
    was_woken boolean;
BEGIN
    SELECT * INTO names, states, first_unrouted FROM pgjobs_open_keys(ids, forgone);
    IF names IS NULL THEN
        RETURN refused;
    END IF;
    FOR k IN 1 .. cardinality(names) LOOP
        IF cardinality(forgone) > 0 AND states[k] ? 'woken' THEN
            states[k] := jsonb_set(states[k], '{woken}', (states[k] -> 'woken') - withdrawn::text[]);
        END IF;
        rooms[k] := pgjobs_room(states[k]);
        taken[k] := 0;
    END LOOP;

    FOR job IN SELECT * FROM pgjobs_contenders(ids, names) LOOP
        was_woken := job.unused_start IS NOT NULL;
        FOREACH k IN ARRAY job.needs LOOP
            IF states[k] -> 'woken' ? job.id::text THEN
                was_woken := true;
                states[k] := states[k] #- ARRAY['woken', job.id::text];
            END IF;
            IF states[k] ->> 'kind' = 'rate' THEN
                rated := rated || job.id;
                IF job.unused_start IS NOT NULL THEN
                    states[k] := pgjobs_count_starts(states[k], -1, job.unused_start);
                    rooms[k] := pgjobs_room(states[k]);
                END IF;
            END IF;
        END LOOP;

        -- Newcomers respect reservations. Woken jobs do not, or two could block each other for ever.
        blocker := NULL;
        FOREACH k IN ARRAY job.needs LOOP
            IF rooms[k] <= taken[k] OR (states[k] #>> '{line, first}')::bigint < job.id
               OR (NOT was_woken AND rooms[k] - taken[k] <= pgjobs_size(states[k] -> 'woken')) THEN
                blocker := k;
                EXIT;
            END IF;
        END LOOP;

        IF blocker IS NOT NULL THEN
            refused := refused || job.id;
            refusals := refusals || jsonb_build_object('waiting_for', names[blocker]);
            states[blocker] := pgjobs_note_waiting(states[blocker], job.priority, job.run_at, job.id);
            -- The wake-up is passed on, but slowly: else two keys that fill in turn would move every
            -- waiting job from one line to the other each time.
            IF was_woken THEN
                FOREACH k IN ARRAY job.needs LOOP
                    delays[k] := clock_timestamp() + interval '10 ms';
                END LOOP;
            END IF;
        ELSIF first_unrouted < job.id AND states[job.needs[1]] ? 'line' THEN
            refused := refused || job.id;
            refusals := refusals || jsonb_build_object('run_at', clock_timestamp() + interval '20 ms');
        ELSE
            FOREACH k IN ARRAY job.needs LOOP
                taken[k] := taken[k] + 1;
                IF states[k] ->> 'kind' <> 'rate' THEN
                    states[k] := jsonb_set(states[k], '{running}',
                        coalesce(states[k] -> 'running', '{}') || jsonb_build_object(job.id, token));
                END IF;
            END LOOP;
        END IF;
    END LOOP;

    -- If the worker hands one of these back unstarted, its next claim takes back the start counted now.
    IF cardinality(rated) > 0 THEN
        UPDATE pgjobs_job
        SET options = (coalesce(options, '{}') - 'unused_start') || jsonb_build_object('counted_at', latest)
        WHERE id = ANY (rated) AND (options ? 'unused_start' OR id <> ALL (refused));
    END IF;
    -- Park first, so that a job which has just been parked can be the one that a rate wakes.
    IF cardinality(refused) > 0 THEN
        PERFORM pgjobs_unclaim(refused, refusals);
    END IF;
    FOR k IN 1 .. cardinality(names) LOOP
        IF taken[k] > 0 AND states[k] ->> 'kind' = 'rate' THEN
            states[k] := pgjobs_count_starts(states[k], taken[k], latest);
        END IF;
        states[k] := pgjobs_wake_key(names[k], states[k], delays[k]);
    END LOOP;
    PERFORM pgjobs_save_keys(names, states);
    RETURN refused;
END $$;
