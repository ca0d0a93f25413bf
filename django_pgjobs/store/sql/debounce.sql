-- What a merge does to a debounced job. Besides `job` and `until`, the state of a `Debounce` key has:
--   at, deadline   the latest enqueue, and the end of `max_wait`
--   twin           the id of the latest enqueue, if it was a twin
--   merges         how many enqueues have merged into the job
--   arguments      the latest ones, while the job's row lags behind them
--   due            the row's own time, while it has been brought forward to wake a line

-- Whether the run is a twin that is older than the job's arguments. Only a twin's run has an id, which
-- orders those that one statement enqueued.
CREATE OR REPLACE FUNCTION pgjobs_is_outdated(state jsonb, run jsonb, moment bigint) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT run ? 'id' AND (moment, (run ->> 'id')::bigint)
        < ((state ->> 'at')::bigint, coalesce(state ->> 'twin', state ->> 'job')::bigint)
$$;

-- Gives the job of a `Debounce` key the run's arguments and a new quiet period. Returns the key's new state.
CREATE OR REPLACE FUNCTION pgjobs_debounce(state jsonb, run jsonb, moment bigint, wait bigint) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    job bigint := (state -> 'job')::bigint;
    merges bigint := coalesce((state -> 'merges')::bigint, 0) + 1;
    quiet bigint := least(moment + wait, (state ->> 'deadline')::bigint);
    row_lags boolean := state ? 'arguments';
    left_line boolean := pgjobs_replace_keys(job, run -> 'rules');
BEGIN
    state := state || jsonb_build_object('at', moment, 'twin', run -> 'id', 'until', quiet, 'merges', merges);
    -- The merge that first keeps arguments with the key updates the row too, so that a snapshot which does not
    -- show them cannot end the job.
    IF left_line OR NOT row_lags THEN
        PERFORM pgjobs_postpone(job, run ->> 'arguments', pgjobs_moment(quiet));
    END IF;
    -- An enqueue may not lock a line. So the job is claimed at once, and that claim wakes the line and puts it back.
    IF left_line THEN
        SELECT state || jsonb_build_object('due', greatest((state -> 'due')::bigint, pgjobs_micros(run_at)))
        INTO state FROM pgjobs_job WHERE id = job;
        UPDATE pgjobs_job SET run_at = statement_timestamp(), expires_at = expires_at - (run_at - statement_timestamp())
        WHERE id = job AND (run_at > statement_timestamp()) IS TRUE;
        PERFORM pgjobs_wake_workers();
    END IF;
    -- Under an old snapshot each update of the row leaves a version that later ones must step over.
    IF merges >= 100 OR left_line OR row_lags THEN
        RETURN state || jsonb_build_object('arguments', run -> 'arguments');
    END IF;
    RETURN state;
END $$;

-- The keys of a debounced job's other rules follow its arguments. Returns whether it has left a line, which its
-- rules then list as `vacated`. Lines past the first few are left to the sweep.
CREATE OR REPLACE FUNCTION pgjobs_replace_keys(job bigint, new_rules jsonb) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    keyed constant jsonpath := '$[*] ? (exists(@.key) && @.kind != "vacated")';
    old_rules jsonb := (SELECT jsonb_path_query_array(rules, keyed) FROM pgjobs_job WHERE id = job);
    vacated jsonb;
BEGIN
    new_rules := jsonb_path_query_array(new_rules, keyed);
    IF old_rules <> new_rules THEN
        SELECT jsonb_agg(jsonb_build_object('kind', 'vacated', 'key', rule -> 'key')) INTO vacated
        FROM jsonb_array_elements(old_rules) rule
        WHERE rule ->> 'kind' = 'ordered' AND NOT new_rules @> jsonb_build_array(rule);
        PERFORM pgjobs_leave_rules(jsonb_build_array(jsonb_build_object('id', job, 'rules', old_rules)), 'pending');
        -- An unused start was counted under the old keys, and must not be taken from the new ones.
        UPDATE pgjobs_job
        SET waiting_for = NULL, options = options - 'unused_start',
            rules = new_rules || jsonb_path_query_array(rules, '$[*] ? (!exists(@.key))') || jsonb_path_query_array(
                jsonb_path_query_array(rules, '$[*] ? (@.kind == "vacated")') || coalesce(vacated, '[]'), '$[0 to 19]')
        WHERE id = job;
        PERFORM pgjobs_take_tickets(ARRAY[job]);
    END IF;
    RETURN vacated IS NOT NULL;
END $$;

-- For the claim: returns the lines that these jobs have vacated, and forgets them.
CREATE OR REPLACE FUNCTION pgjobs_take_vacated(ids bigint[]) RETURNS text[]
LANGUAGE plpgsql AS $$
DECLARE
    jobs bigint[];
    lines text[];
BEGIN
    SELECT array_agg(id), array_agg(rule.key) INTO jobs, lines
    FROM pgjobs_job, jsonb_to_recordset(rules) rule (kind text, key text) WHERE id = ANY (ids) AND kind = 'vacated';
    IF jobs IS NOT NULL THEN
        UPDATE pgjobs_job SET rules = jsonb_path_query_array(rules, '$[*] ? (@.kind != "vacated")')
        WHERE id = ANY (jobs);
    END IF;
    RETURN lines;
END $$;

-- Gives a job any new arguments, and moves it and its expiry to `due` if that is later.
CREATE OR REPLACE FUNCTION pgjobs_postpone(job bigint, arguments text, due timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE pgjobs_job SET kwargs = coalesce(arguments::json, kwargs), waiting_for = NULL,
        run_at = greatest(run_at, due), expires_at = expires_at + (greatest(run_at, due) - run_at)
    WHERE id = job;
END $$;

-- Moves the latest arguments of debounced jobs, which may be sensitive, from their keys to their rows. Whatever
-- starts, hastens or ends a job calls it first. The caller's FOR UPDATE on the rows stands in for the locks of
-- the keys, since a merge needs both.
CREATE OR REPLACE FUNCTION pgjobs_catch_up(ids bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pgjobs_postpone(
            id, state ->> 'arguments', pgjobs_moment(greatest(state -> 'until', state -> 'due')::bigint)),
        pgjobs_save_key(rule.key, state - '{arguments, due}'::text[])
    FROM pgjobs_job, jsonb_to_recordset(rules) rule (kind text, key text), pgjobs_newest_state(rule.key)
    WHERE id = ANY (ids) AND kind = 'debounce' AND (state -> 'job' = to_jsonb(id) AND state ? 'arguments') IS TRUE;
END $$;
