-- The checks that a claim makes before it lets a job run: expiry, `Debounce`, parents, and then keys.

-- Undoes the claim of jobs, given as [{id, waiting_for, run_at}, ...].
CREATE OR REPLACE FUNCTION pgjobs_unclaim(refusals jsonb[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE pgjobs_job job SET
        claim = NULL, attempts = attempts - 1, started_at = CASE WHEN attempts > 1 THEN started_at END,
        waiting_for = refusal ->> 'waiting_for', run_at = coalesce((refusal ->> 'run_at')::timestamptz, run_at)
    FROM unnest(refusals) refusal WHERE job.id = (refusal -> 'id')::bigint;
END $$;

-- Takes back from the claim those of its jobs that may not run now, and returns their ids.
-- The worker promises to start a job that has a rate within `start_within` seconds, or not at all.
CREATE OR REPLACE FUNCTION pgjobs_admit(ids bigint[], token bigint, start_within float8) RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    job record;
    refusal jsonb;
    refusals jsonb[] := '{}';
    expired bigint[] := '{}';
    orphans bigint[] := '{}';
    keyed bigint[] := '{}';
BEGIN
    FOR job IN SELECT id, rules, expires_at FROM pgjobs_job WHERE id = ANY (ids) LOOP
        refusal := NULL;
        IF job.rules @> '[{"kind": "debounce"}]' THEN
            refusal := pgjobs_await_quiet(job.id, job.rules);
        END IF;
        IF refusal IS NULL AND job.expires_at <= statement_timestamp() THEN
            refusal := '{}';
            expired := expired || job.id;
        END IF;
        IF refusal IS NULL AND job.rules @> '[{"kind": "parents"}]' THEN
            refusal := pgjobs_await_parents(job.id);
            IF refusal = '{}' THEN
                orphans := orphans || job.id;
            END IF;
        END IF;
        IF refusal IS NULL THEN
            keyed := keyed || job.id;
        ELSE
            refusals := refusals || (refusal || jsonb_build_object('id', job.id));
        END IF;
    END LOOP;

    IF cardinality(refusals) > 0 THEN
        PERFORM pgjobs_unclaim(refusals);
    END IF;
    refusals := refusals || pgjobs_take_keys(keyed, token, start_within);
    -- The sweep passes on any wake-up that these were given.
    IF cardinality(expired) > 0 THEN
        PERFORM pgjobs_archive(expired, NULL, 'expired', NULL, true);
    END IF;
    IF cardinality(orphans) > 0 THEN
        PERFORM pgjobs_explain(orphans, 'A job that it depends on did not succeed.');
        PERFORM pgjobs_archive(orphans, NULL, 'cancelled', NULL, true);
    END IF;
    RETURN ARRAY(SELECT (given -> 'id')::bigint FROM unnest(refusals) given);
END $$;

-- Gives each job all of its keys, or parks it with none. Returns the refusals.
-- Only single statements of workers ever lock these keys, so the wait for them is short.
CREATE OR REPLACE FUNCTION pgjobs_take_keys(ids bigint[], token bigint, start_within float8) RETURNS jsonb[]
LANGUAGE plpgsql AS $$
DECLARE
    keys text[] := '{}';
    states jsonb[] := '{}';
    rooms int[] := '{}';
    taken int[] := '{}';
    delays timestamptz[] := '{}';
    refusals jsonb[] := '{}';
    rule record;
    job record;
    state jsonb;
    k int;
    blocker int;
    was_woken boolean;
    first_unrouted bigint;
BEGIN
    FOR rule IN
        SELECT DISTINCT ON (1) (given ->> 'key') COLLATE "C" AS key, given - 'key' AS numbers
        FROM pgjobs_job, jsonb_array_elements(rules) given
        WHERE id = ANY (ids) AND given ->> 'kind' IN ('concurrency', 'rate', 'ordered') ORDER BY 1, id DESC
    LOOP
        state := pgjobs_lock_key(rule.key) || rule.numbers;
        keys := keys || rule.key::text;
        states := states || state;
        taken := taken || 0;
    END LOOP;
    IF cardinality(keys) = 0 THEN
        RETURN refusals;
    END IF;
    -- A job that has no rules yet may turn out to be ahead in any line. It must be looked for first:
    -- if it has been routed by then, its ticket is there to see.
    IF EXISTS (SELECT FROM unnest(states) given WHERE given ->> 'kind' = 'ordered') THEN
        first_unrouted := pgjobs_first_unrouted();
    END IF;
    FOR k IN 1 .. cardinality(keys) LOOP
        states[k] := pgjobs_refresh_key(keys[k], states[k]);
        rooms[k] := pgjobs_room(states[k]);
    END LOOP;

    FOR job IN
        SELECT id, priority, run_at, rules @> '[{"kind": "ordered"}]' AS is_ordered, ARRAY(
            -- Narrowest first: a job waits on the key that it shares with the fewest others.
            SELECT width_bucket((given ->> 'key') COLLATE "C", keys) FROM jsonb_array_elements(rules) given
            WHERE given ->> 'kind' IN ('concurrency', 'rate', 'ordered') ORDER BY given -> 'limit') AS needs
        FROM pgjobs_job WHERE id = ANY (ids) ORDER BY priority DESC, run_at, id
    LOOP
        was_woken := false;
        FOREACH k IN ARRAY job.needs LOOP
            IF states[k] -> 'woken' ? job.id::text THEN
                was_woken := true;
                states[k] := states[k] #- ARRAY['woken', job.id::text];
            END IF;
        END LOOP;

        -- Newcomers respect reservations. Woken jobs do not, or two could block each other for ever.
        blocker := NULL;
        FOREACH k IN ARRAY job.needs LOOP
            IF rooms[k] - taken[k] <= (CASE WHEN was_woken THEN 0 ELSE pgjobs_size(states[k] -> 'woken') END)
               OR (states[k] #>> '{line, first}')::bigint < job.id THEN
                blocker := k;
                EXIT;
            END IF;
        END LOOP;

        IF blocker IS NOT NULL THEN
            refusals := refusals || jsonb_build_object('id', job.id, 'waiting_for', keys[blocker]);
            states[blocker] := pgjobs_note_waiting(states[blocker], job.priority, job.run_at, job.id);
            -- The wake-up is passed on, but slowly: else two keys that fill in turn would move every
            -- waiting job from one line to the other each time.
            IF was_woken THEN
                FOREACH k IN ARRAY job.needs LOOP
                    delays[k] := clock_timestamp() + interval '10 ms';
                END LOOP;
            END IF;
        ELSIF job.is_ordered AND first_unrouted < job.id THEN
            refusals := refusals || jsonb_build_object('id', job.id, 'run_at', clock_timestamp() + interval '50 ms');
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

    -- Park first, so that a job which has just been parked can be the one that a rate wakes.
    IF cardinality(refusals) > 0 THEN
        PERFORM pgjobs_unclaim(refusals);
    END IF;
    FOR k IN 1 .. cardinality(keys) LOOP
        state := states[k];
        IF state ->> 'kind' = 'rate' AND taken[k] > 0 THEN
            state := pgjobs_note_starts(state, taken[k], statement_timestamp() + start_within * interval '1 second');
        END IF;
        PERFORM pgjobs_save_key(keys[k], pgjobs_wake_key(keys[k], state, delays[k]));
    END LOOP;
    RETURN refusals;
END $$;

-- Counts starts at the latest moment that they can happen, rounded up so that the list stays short.
CREATE OR REPLACE FUNCTION pgjobs_note_starts(state jsonb, count int, latest timestamptz) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
    step bigint := greatest(1, (state -> 'per')::numeric * 1000000 / 200);
    moment bigint := (pgjobs_micros(latest) / step + 1) * step;
    starts jsonb := coalesce(state -> 'starts', '[]');
BEGIN
    IF (starts #> '{-1, 0}')::bigint >= moment THEN
        RETURN jsonb_set(state, '{starts, -1, 1}', to_jsonb((starts #> '{-1, 1}')::int + count));
    END IF;
    RETURN jsonb_set(state, '{starts}', starts || jsonb_build_array(ARRAY[moment, count]));
END $$;

-- The lowest id in the nameless queue. Its line is only a cache, so a worker that finds it locked does not wait.
CREATE OR REPLACE FUNCTION pgjobs_first_unrouted() RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    state jsonb := pgjobs_refresh_key('', pgjobs_key_state('') || '{"kind": "unrouted"}');
BEGIN
    IF pg_try_advisory_xact_lock(1885825635, 0) THEN
        PERFORM pgjobs_save_key('', state);
    END IF;
    RETURN (state #>> '{line, first}')::bigint;
END $$;
