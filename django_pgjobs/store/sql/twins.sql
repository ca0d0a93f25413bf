-- An enqueue that cannot have its key. Two transactions may take the same keys in opposite orders, one with
-- a fixed snapshot cannot see what became of a key, and one through SQL does not know its keys. None gets an
-- error: the job is inserted as a twin, which is a job whose merging is still to be settled by a worker.
-- If no job holds its keys then, it becomes an ordinary job. Otherwise it becomes a follower, which never runs:
-- it waits for the holder as for a parent, and ends with the holder's result.

-- Takes all of the keys or none, waiting no longer than `patience` for each. The SET clause restores the
-- caller's own timeout.
CREATE OR REPLACE FUNCTION pgjobs_try_keys(names text[], patience text) RETURNS boolean
LANGUAGE plpgsql SET lock_timeout = 0 AS $$
BEGIN
    PERFORM set_config('lock_timeout', patience, true);
    PERFORM pgjobs_lock_keys(names);
    RETURN true;
EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
    RETURN false;
END $$;

-- Waits a while for a job's row that is being claimed or cancelled. Returns whether it came free.
CREATE OR REPLACE FUNCTION pgjobs_await_row(job bigint) RETURNS boolean
LANGUAGE plpgsql SET lock_timeout = '200ms' AS $$
BEGIN
    PERFORM FROM pgjobs_job WHERE id = job FOR KEY SHARE;
    -- Let go again: if the job is running now, its outcome would have to wait for the caller.
    RAISE no_data_found;
EXCEPTION
    WHEN no_data_found THEN RETURN true;
    WHEN lock_not_available OR deadlock_detected THEN RETURN false;
END $$;

-- An enqueue stops waiting when someone waits for it, since whoever it waits for may be among them. It asks
-- well within the second that PostgreSQL allows a deadlock, which could fail either party's own statement.
CREATE OR REPLACE FUNCTION pgjobs_should_give_way(began timestamptz) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    RETURN (clock_timestamp() - began > nullif(current_setting('lock_timeout'), '0')::interval) IS TRUE
        OR EXISTS (SELECT FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY (pg_blocking_pids(pid)));
END $$;

-- Locks the keys of an enqueue. Returns NULL, or an object of those that it gave up on.
CREATE OR REPLACE FUNCTION pgjobs_wait_for_keys(names text[]) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    began timestamptz := clock_timestamp();
    -- Whoever waited for this transaction before is still waiting.
    gave_way boolean := current_setting('pgjobs.gave_way', true) = 'yes';
BEGIN
    -- The commonest case needs no subtransaction.
    IF cardinality(names) = 1 THEN
        PERFORM FROM pgjobs_rule_key WHERE key = names[1] FOR UPDATE SKIP LOCKED;
        IF FOUND THEN
            RETURN NULL;
        END IF;
    END IF;
    LOOP
        IF pgjobs_try_keys(names, CASE WHEN gave_way THEN '1ms' ELSE '200ms' END) THEN
            RETURN NULL;
        END IF;
        gave_way := false;
        EXIT WHEN pgjobs_should_give_way(began);
    END LOOP;
    PERFORM set_config('pgjobs.gave_way', 'yes', true);
    RETURN (SELECT jsonb_object_agg(key_name, true) FROM unnest(names) key_name
            WHERE NOT pgjobs_try_keys(ARRAY[key_name], '1ms'));
END $$;

CREATE OR REPLACE FUNCTION pgjobs_as_twin(run jsonb, moment bigint) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT jsonb_set(run, '{rules}', coalesce(run -> 'rules', '[]')
                                     || jsonb_build_object('kind', 'twin', 'merge', run -> 'merge', 'at', moment))
$$;

-- Has twins claimed at once, or the jobs that they should merge into could start first. The twin's entry, which
-- is the last of its rules, remembers when it is `due`.
CREATE OR REPLACE FUNCTION pgjobs_hasten_twins(twins bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE pgjobs_job SET run_at = statement_timestamp(), rules = jsonb_set(rules, '{-1, due}', to_jsonb(run_at))
    WHERE id = ANY (twins) AND (run_at > statement_timestamp()) IS TRUE;
END $$;

-- For a job that has just been routed as `run`. If its keys are busy, it stays a twin until its claim.
CREATE OR REPLACE FUNCTION pgjobs_merge_routed(job bigint, run jsonb) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE pgjobs_job SET rules = pgjobs_as_twin(run, pgjobs_micros(created_at)) -> 'rules'
    WHERE id = job AND cancel_requested IS NOT TRUE;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    -- A quiet period begins now, since later enqueues of its key may still be waiting to be routed.
    IF run ? 'delay' THEN
        PERFORM pgjobs_postpone(job, NULL, statement_timestamp() + (run -> 'delay')::float8 * interval '1 second');
    END IF;
    IF pgjobs_settle_twin(job, NULL) ? 'run_at' THEN
        PERFORM pgjobs_hasten_twins(ARRAY[job]);
    END IF;
END $$;

-- Whether one of `jobs` could be held up by the twin's children: as their descendant, or behind them in a line.
-- The twin then must not wait for it, so both run.
CREATE OR REPLACE FUNCTION pgjobs_may_wait_for(jobs bigint[], twin bigint) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (SELECT FROM pgjobs_dependency WHERE parent_id = twin) AND EXISTS (
        SELECT FROM pgjobs_job
        WHERE id = ANY (jobs) AND (id > twin AND rules @? '$[*] ? (@.kind == "parents" || @.kind == "ordered")') IS TRUE);
END $$;

-- How many twins this transaction has had to put off.
CREATE OR REPLACE FUNCTION pgjobs_twins_put_off() RETURNS int
LANGUAGE sql AS $$
    SELECT coalesce(nullif(current_setting('pgjobs.twins_put_off', true), '')::int, 0)
$$;

-- Locks a twin's keys for a worker. Only a wait, of 1 ms at the least, tells whether an open transaction is
-- creating a key. So the more twins were busy, the less likely the next is to try: n busy ones cost about ln(n)
-- waits, and none is passed over for ever.
CREATE OR REPLACE FUNCTION pgjobs_lock_twins_keys(names text[]) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    IF ARRAY(SELECT key FROM pgjobs_rule_key WHERE key = ANY (names)) @> names THEN
        RETURN ARRAY(SELECT key FROM pgjobs_rule_key WHERE key = ANY (names) FOR UPDATE SKIP LOCKED) @> names;
    ELSIF random() * pgjobs_twins_put_off() > 1 THEN
        RETURN false;
    END IF;
    RETURN pgjobs_try_keys(names, '1ms');
END $$;

-- The refusal of a busy twin that was enqueued at `moment`. Those of one claim come back spread out.
CREATE OR REPLACE FUNCTION pgjobs_put_off_twin(moment bigint) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    place int := set_config('pgjobs.twins_put_off', (pgjobs_twins_put_off() + 1)::text, true);
BEGIN
    RETURN jsonb_build_object('run_at', clock_timestamp() + least(
        place * interval '10 ms' + (clock_timestamp() - pgjobs_moment(moment)) / 10, interval '10 seconds'));
END $$;

-- For a worker: NULL if the twin is now an ordinary job that is due, or else a refusal.
CREATE OR REPLACE FUNCTION pgjobs_settle_twin(twin bigint, token bigint) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    run jsonb;
    moment bigint;
    holders bigint[];
    locked int;
    holder bigint;
    due timestamptz;
BEGIN
    SELECT jsonb_path_query_first(rules, '$[*] ? (@.kind == "twin")') || jsonb_build_object(
        'id', id, 'arguments', kwargs::text, 'rules', jsonb_path_query_array(rules, '$[*] ? (@.kind != "twin")'))
    INTO run FROM pgjobs_job WHERE id = twin;
    moment := (run -> 'at')::bigint;

    IF pgjobs_lock_twins_keys(ARRAY(SELECT key FROM pgjobs_merge_rules(run))) THEN
        holders := ARRAY(SELECT id FROM pgjobs_job WHERE id = ANY (ARRAY(
            SELECT (pgjobs_key_state(key) -> 'job')::bigint FROM pgjobs_merge_rules(run))));
        PERFORM FROM pgjobs_job WHERE id = ANY (holders) FOR NO KEY UPDATE SKIP LOCKED;
        GET DIAGNOSTICS locked = ROW_COUNT;
    END IF;
    IF (locked = cardinality(holders)) IS NOT TRUE THEN
        RETURN pgjobs_put_off_twin(moment);
    END IF;

    IF NOT pgjobs_may_wait_for(holders, twin) THEN
        holder := pgjobs_merge(run, moment, token);
        IF holder IS NULL THEN
            PERFORM pgjobs_save_key(key, pgjobs_occupied(kind, twin, moment, micros, max_micros))
            FROM pgjobs_merge_rules(run);
        END IF;
    END IF;
    IF holder IS NULL THEN
        UPDATE pgjobs_job
        SET rules = nullif(run -> 'rules', '[]'), run_at = greatest(run_at, (run ->> 'due')::timestamptz)
        WHERE id = twin RETURNING run_at INTO due;
        RETURN CASE WHEN due > statement_timestamp() THEN '{}' END;
    END IF;
    -- It becomes a follower, and its next claim parks it on the holder.
    PERFORM pgjobs_leave_rules(jsonb_build_array(run), 'pending');
    UPDATE pgjobs_job SET expires_at = NULL, run_at = least(run_at, statement_timestamp()),
        rules = jsonb_build_array(jsonb_build_object(
            'kind', 'parents', 'ids', ARRAY[holder], 'traceless', true, 'follows', true))
    WHERE id = twin;
    PERFORM pgjobs_link_parents(ARRAY[twin]);
    RETURN '{}';
END $$;
