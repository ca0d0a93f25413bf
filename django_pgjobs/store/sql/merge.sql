-- `Unique`, `Debounce` and `Throttle`: the rules that can answer an enqueue with a job that exists.
-- Their keys stay locked until the caller commits, so whoever comes next gets a job that is real.
-- `twins.sql` has what happens when an enqueue cannot wait for that.
--
-- Besides `job` and `until`, the state of a `Debounce` key has:
--   at, deadline   the latest enqueue, and the end of `max_wait`
--   merges         how many enqueues have merged into the job
--   arguments      set when the job's row is out of date: the latest arguments, or null if it has those

CREATE OR REPLACE FUNCTION pgjobs_merge_rules(run jsonb)
RETURNS TABLE (kind text, key text, while_running boolean, micros bigint, max_micros bigint)
LANGUAGE sql IMMUTABLE AS $$
    SELECT * FROM jsonb_to_recordset(run -> 'merge')
        AS (kind text, key text, while_running boolean, micros bigint, max_micros bigint)
$$;

-- Like `pgjobs_insert`, for runs of one job each. The id of a job that existed already comes back negated.
CREATE OR REPLACE FUNCTION pgjobs_insert_or_merge(runs jsonb) RETURNS bigint[]
LANGUAGE plpgsql /* pinned plans */ AS $$
DECLARE
    names text[] := ARRAY(SELECT key FROM jsonb_array_elements(runs) run, pgjobs_merge_rules(run));
BEGIN
    IF NOT pgjobs_has_fixed_snapshot() THEN
        RETURN pgjobs_merge_all(runs, pgjobs_wait_for_keys(names));
    END IF;
    BEGIN
        RETURN pgjobs_merge_all(runs, pgjobs_wait_for_keys(names));
    EXCEPTION WHEN serialization_failure THEN
        -- A key has changed since the caller's snapshot, which will never show how.
        RETURN pgjobs_merge_all(runs, (SELECT jsonb_object_agg(key_name, true) FROM unnest(names) key_name));
    END;
END $$;

CREATE OR REPLACE FUNCTION pgjobs_has_fixed_snapshot() RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT current_setting('transaction_isolation') IN ('repeatable read', 'serializable')
$$;

-- The caller holds every key of the runs but those in the object `contested`.
CREATE OR REPLACE FUNCTION pgjobs_merge_all(runs jsonb, contested jsonb) RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    run jsonb;
    moment bigint;
    job bigint;
    ids bigint[] := '{}';
BEGIN
    FOR run IN SELECT jsonb_array_elements(runs) LOOP
        moment := pgjobs_micros(clock_timestamp());
        IF NOT run ? 'merge' THEN
            ids := ids || pgjobs_insert(json_build_array(run));
            CONTINUE;
        ELSIF contested IS NULL THEN
            job := -pgjobs_merge(run, moment, NULL);
        ELSE
            job := CASE WHEN contested ?| ARRAY(SELECT key FROM pgjobs_merge_rules(run)) THEN 0
                        ELSE -pgjobs_merge(run, moment, NULL) END;
        END IF;
        IF job = 0 THEN
            job := pgjobs_insert_twin(run, moment);
        ELSIF job IS NULL THEN
            job := (pgjobs_insert(json_build_array(run)))[1];
            PERFORM pgjobs_occupy_keys(run, job, moment);
        END IF;
        ids := ids || job;
    END LOOP;
    RETURN ids;
END $$;

-- Makes `job` the one that later enqueues of the run's keys merge into.
CREATE OR REPLACE FUNCTION pgjobs_occupy_keys(run jsonb, job bigint, moment bigint) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pgjobs_save_keys(array_agg(key), array_agg(jsonb_strip_nulls(jsonb_build_object(
        'kind', kind, 'job', job, 'at', moment, 'until', moment + micros, 'deadline', moment + max_micros))))
    FROM pgjobs_merge_rules(run);
END $$;

-- Says whether a job is `unstarted` (the claim `token` does not count), `begun` or `ended`; or `unknown`.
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
        SELECT claim, started_at IS NULL AS unstarted INTO seen FROM pgjobs_job WHERE id = job;
        IF NOT FOUND THEN
            RETURN 'ended';
        ELSIF seen.claim = token OR (held AND seen.unstarted) THEN
            RETURN 'unstarted';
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
-- Returns NULL if there is none, and 0 if it cannot tell.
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
        CONTINUE WHEN NOT (rule.kind = 'throttle' OR stage = 'unstarted' OR (stage = 'begun' AND rule.while_running IS TRUE));
        -- A twin may be older than the arguments that the job has by now.
        IF rule.kind = 'debounce' AND (token IS NULL OR (rule.state -> 'at')::bigint <= moment) THEN
            PERFORM pgjobs_save_key(rule.key, pgjobs_debounce(rule.state, run, moment, rule.micros));
        ELSIF jsonb_array_length(run -> 'merge') > 1 THEN
            -- A caller with a fixed snapshot notices a change only to a state that exists.
            PERFORM pgjobs_save_key(key, '{}') FROM pgjobs_merge_rules(run)
            WHERE NOT EXISTS (SELECT FROM pgjobs_newest_state(key));
        END IF;
        RETURN job;
    END LOOP;
    RETURN NULL;
END $$;

-- Gives the job of a `Debounce` key the run's arguments and a new quiet period. Returns the key's new state.
CREATE OR REPLACE FUNCTION pgjobs_debounce(state jsonb, run jsonb, moment bigint, wait bigint) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    job bigint := (state -> 'job')::bigint;
    merges bigint := coalesce((state -> 'merges')::bigint, 0) + 1;
    quiet bigint := least(moment + wait, (state -> 'deadline')::bigint);
    keyed constant jsonpath := '$[*] ? (exists(@.key))';
    old_rules jsonb;
BEGIN
    state := (state - 'arguments') || jsonb_build_object('at', moment, 'until', quiet, 'merges', merges);
    -- The job's other keys follow its arguments.
    SELECT jsonb_path_query_array(rules, keyed) INTO old_rules FROM pgjobs_job WHERE id = job;
    IF old_rules <> jsonb_path_query_array(run -> 'rules', keyed) THEN
        PERFORM pgjobs_leave_rules(jsonb_build_array(jsonb_build_object('id', job, 'rules', old_rules)), 'pending');
        UPDATE pgjobs_job SET waiting_for = NULL,
            rules = jsonb_path_query_array(run -> 'rules', keyed)
                || jsonb_path_query_array(rules, '$[*] ? (!exists(@.key))')
        WHERE id = job;
        PERFORM pgjobs_take_tickets(ARRAY[job]);
    END IF;
    -- Under an old snapshot each update of the row leaves a version that later ones must step over, so in
    -- the end the row is left for its claim to update. Secrets stay in the row, which knows to drop them.
    IF merges > 100 AND run #> '{options, sensitive}' IS NULL THEN
        RETURN state || jsonb_build_object('arguments', run -> 'arguments');
    ELSIF merges > 100 AND (SELECT kwargs::text FROM pgjobs_job WHERE id = job) = run ->> 'arguments' THEN
        RETURN state || '{"arguments": null}';
    END IF;
    PERFORM pgjobs_catch_up(job, run ->> 'arguments', pgjobs_moment(quiet));
    RETURN state;
END $$;

-- Gives a debounced job its latest arguments, and moves it and its expiry to `due` if that is later.
CREATE OR REPLACE FUNCTION pgjobs_catch_up(job bigint, arguments text, due timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE pgjobs_job SET kwargs = coalesce(arguments::json, kwargs), waiting_for = NULL,
        run_at = greatest(run_at, due), expires_at = expires_at + (greatest(run_at, due) - run_at)
    WHERE id = job;
END $$;

-- For the claim: a refusal if the quiet period has not ended. No merge is under way, as it would hold the row.
CREATE OR REPLACE FUNCTION pgjobs_await_quiet(job bigint, rules jsonb) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    state jsonb := pgjobs_key_state(jsonb_path_query_first(rules, '$[*] ? (@.kind == "debounce").key') #>> '{}');
    quiet timestamptz := pgjobs_moment((state -> 'until')::bigint);
BEGIN
    IF (state -> 'job')::bigint = job AND state ? 'arguments' THEN
        PERFORM pgjobs_catch_up(job, state ->> 'arguments', quiet);
        IF quiet > statement_timestamp() THEN
            RETURN '{}';
        END IF;
    END IF;
    RETURN NULL;
END $$;
