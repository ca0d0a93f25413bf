-- `Unique`, `Debounce` and `Throttle`: the rules that can answer an enqueue with a job that exists.
-- Their keys stay locked until the caller commits, so whoever comes next gets a job that is real.
-- `twins.sql` has what happens when an enqueue cannot wait for that.

CREATE OR REPLACE FUNCTION pgjobs_merge_rules(run jsonb)
RETURNS TABLE (kind text, key text, while_running boolean, micros bigint, max_micros bigint)
LANGUAGE sql IMMUTABLE AS $$
    SELECT * FROM jsonb_to_recordset(run -> 'merge')
        AS (kind text, key text, while_running boolean, micros bigint, max_micros bigint)
$$;

-- Like `pgjobs_insert`, for batches of runs of one job each. No key may be twice in a batch.
-- Returns the ids of each batch. That of a job which existed already is negated.
CREATE OR REPLACE FUNCTION pgjobs_insert_or_merge(batches jsonb) RETURNS json
LANGUAGE plpgsql /* pinned plans */ AS $$
DECLARE
    names text[] := ARRAY(SELECT jsonb_path_query(batches, 'strict $[*][*] ? (exists(@.merge)).merge[*].key') #>> '{}');
    stateless jsonb;
BEGIN
    IF NOT pgjobs_has_fixed_snapshot() THEN
        RETURN pgjobs_merge_batches(batches, pgjobs_wait_for_keys(names));
    END IF;
    -- A fixed snapshot notices that a key or a state was replaced, but not that an old key got its first state.
    SELECT coalesce(jsonb_object_agg(key, true), '{}') INTO stateless FROM pgjobs_rule_key old_key
    WHERE key = ANY (names) AND (SELECT state FROM pgjobs_newest_state(old_key.key)) IS NULL;
    BEGIN
        RETURN pgjobs_merge_batches(batches, stateless || coalesce(pgjobs_wait_for_keys(names), '{}'));
    EXCEPTION WHEN serialization_failure THEN
        -- A key has changed since the caller's snapshot, which will never show how.
        RETURN pgjobs_merge_batches(batches, (SELECT jsonb_object_agg(key_name, true) FROM unnest(names) key_name));
    END;
END $$;

CREATE OR REPLACE FUNCTION pgjobs_has_fixed_snapshot() RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT current_setting('transaction_isolation') IN ('repeatable read', 'serializable')
$$;

CREATE OR REPLACE FUNCTION pgjobs_merge_batches(batches jsonb, contested jsonb) RETURNS json
LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT json_agg(CASE runs WHEN '[]' THEN '{}' ELSE pgjobs_merge_batch(runs, contested) END)
            FROM jsonb_array_elements(batches) runs);
END $$;

-- The caller holds every key of the runs but those in the object `contested`. A run that has one becomes a twin.
-- Returns an id for each run, negated if the run merged into that job.
CREATE OR REPLACE FUNCTION pgjobs_merge_batch(runs jsonb, contested jsonb) RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    moment bigint := pgjobs_micros(clock_timestamp());
    cannot_tell constant bigint := 0;
    -- For each run, the job that it merged into; NULL if it is to be a new job; `cannot_tell` if a twin.
    -- Those whose keys have no state need not ask `pgjobs_merge`.
    holders bigint[] := ARRAY(
        SELECT (SELECT CASE WHEN bool_or(contested ? key) THEN cannot_tell
                            WHEN count(state) > 0 THEN pgjobs_merge(run, moment, NULL) END
                FROM pgjobs_merge_rules(run) LEFT JOIN pgjobs_newest_state(key) ON true)
        FROM jsonb_array_elements(runs) run);
    holder bigint;
    inserted bigint[];
    taken int := 0;
    ids bigint[] := '{}';
BEGIN
    IF (0 < ALL (holders)) IS NOT TRUE THEN
        SELECT pgjobs_insert(json_agg(CASE given.holder WHEN cannot_tell THEN pgjobs_as_twin(run, moment) ELSE run END))
        INTO inserted FROM ROWS FROM (jsonb_array_elements(runs), unnest(holders)) given (run, holder)
        WHERE given.holder IS NULL OR given.holder = cannot_tell;
    END IF;
    FOREACH holder IN ARRAY holders LOOP
        IF holder > 0 THEN
            ids := ids || -holder;
        ELSE
            taken := taken + 1;
            ids := ids || inserted[taken];
        END IF;
    END LOOP;
    IF taken > 0 THEN
        PERFORM pgjobs_save_keys(array_agg(key), array_agg(pgjobs_occupied(kind, job, moment, micros, max_micros)))
        FROM ROWS FROM (jsonb_array_elements(runs), unnest(holders), unnest(ids)) given (run, holder, job),
            pgjobs_merge_rules(run)
        WHERE given.holder IS NULL;
    END IF;
    IF cannot_tell = ANY (holders) THEN
        PERFORM pgjobs_hasten_twins(array_agg(job)) FROM unnest(holders, ids) given (holder, job)
        WHERE given.holder = cannot_tell;
    END IF;
    RETURN ids;
END $$;

-- The state of a key whose later enqueues merge into `job`.
CREATE OR REPLACE FUNCTION pgjobs_occupied(kind text, job bigint, moment bigint, micros bigint, max_micros bigint)
RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT CASE kind
        WHEN 'unique' THEN jsonb_build_object('job', job)
        WHEN 'throttle' THEN jsonb_build_object('job', job, 'until', moment + micros)
        ELSE jsonb_build_object('job', job, 'until', moment + micros, 'at', moment, 'deadline', moment + max_micros) END
$$;

-- Says whether a job is `unstarted` (the claim `token` does not count), `begun` or `ended`; or `unknown`.
-- An unstarted job that is past its expiry is `overdue`.
-- An unstarted job cannot start before this transaction ends, because claims skip a row that has this lock,
-- and so it will see what the transaction wrote. With `even_if_begun`, nor can one that awaits a retry.
CREATE OR REPLACE FUNCTION pgjobs_hold(job bigint, token bigint, even_if_begun boolean) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    began timestamptz := clock_timestamp();
    held boolean;
    seen record;
BEGIN
    LOOP
        PERFORM FROM pgjobs_job WHERE id = job AND claim IS NULL AND (even_if_begun OR started_at IS NULL)
        FOR KEY SHARE SKIP LOCKED;
        held := FOUND;
        -- Read again: a claim may have committed in the meantime.
        SELECT claim, expires_at, CASE WHEN claim = token THEN attempts = 1 AND (options ? 'began') IS NOT TRUE
                                       ELSE started_at IS NULL END AS unstarted
        INTO seen FROM pgjobs_job WHERE id = job;
        IF NOT FOUND THEN
            RETURN 'ended';
        ELSIF seen.unstarted AND (held OR seen.claim = token) THEN
            RETURN CASE WHEN seen.expires_at <= clock_timestamp() THEN 'overdue' ELSE 'unstarted' END;
        ELSIF seen.claim IS NOT NULL AND even_if_begun AND pgjobs_has_fixed_snapshot() THEN
            RETURN 'unknown';
        ELSIF held OR seen.claim IS NOT NULL OR NOT (even_if_begun OR seen.unstarted) THEN
            RETURN 'begun';
        END IF;
        CONTINUE WHEN pgjobs_await_row(job);
        IF pgjobs_should_give_way(began) THEN
            RETURN 'unknown';
        END IF;
    END LOOP;
END $$;

-- Merges an enqueue that was made at `moment` into the job that holds one of its keys, and returns that job.
-- Returns NULL if there is none, and 0 (`cannot_tell`) if the job's row is busy or the snapshot may be stale.
CREATE OR REPLACE FUNCTION pgjobs_merge(run jsonb, moment bigint, token bigint) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    rule record;
    job bigint;
    stage text;
BEGIN
    FOR rule IN SELECT * FROM pgjobs_merge_rules(run) given, pgjobs_newest_state(given.key) LOOP
        job := (rule.state -> 'job')::bigint;
        CONTINUE WHEN job IS NULL OR (rule.kind = 'throttle' AND (rule.state -> 'until')::bigint <= moment);
        stage := pgjobs_hold(job, token, rule.while_running IS TRUE);
        IF stage = 'unknown' THEN
            RETURN 0;
        END IF;
        -- A merge moves the expiry of a debounced job.
        CONTINUE WHEN NOT (rule.kind = 'throttle' OR stage = 'unstarted'
                           OR (stage = 'overdue' AND rule.kind = 'debounce')
                           OR (stage = 'begun' AND rule.while_running IS TRUE));
        IF rule.kind = 'debounce' AND NOT pgjobs_is_outdated(rule.state, run, moment) THEN
            PERFORM pgjobs_save_key(rule.key, pgjobs_debounce(rule.state, run, moment, rule.micros));
        END IF;
        RETURN job;
    END LOOP;
    RETURN NULL;
END $$;
