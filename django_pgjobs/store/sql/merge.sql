-- `Unique`, `Debounce` and `Throttle`: the rules that can answer an enqueue with a job that exists.
-- Their keys stay locked until the caller commits, so whoever comes next gets a job that is real.

-- Whether the job has yet to start. If so it cannot start before this transaction ends, because claims
-- skip a row that has this lock, and it will see what the transaction wrote.
CREATE OR REPLACE FUNCTION pgjobs_hold_unstarted(job bigint) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM pgjobs_job WHERE id = job AND started_at IS NULL FOR KEY SHARE;
    -- Read again: a claim may have committed while the lock was being taken.
    RETURN FOUND AND (SELECT started_at IS NULL FROM pgjobs_job WHERE id = job);
END $$;

-- Inserts one job, or returns the job that it merges into.
CREATE OR REPLACE FUNCTION pgjobs_merge(run jsonb, OUT job bigint, OUT created boolean)
LANGUAGE plpgsql AS $$
DECLARE
    moment bigint := pgjobs_micros(clock_timestamp());
    rule record;
    state jsonb;
    quiet bigint;
BEGIN
    FOR rule IN SELECT * FROM pgjobs_merge_rules(run) LOOP
        state := pgjobs_key_state(rule.key);
        job := (state -> 'job')::bigint;
        created := false;
        CONTINUE WHEN job IS NULL;
        IF rule.kind = 'throttle' THEN
            CONTINUE WHEN (state -> 'until')::bigint <= moment;
            PERFORM pgjobs_hold_unstarted(job);
            RETURN;
        ELSIF NOT pgjobs_hold_unstarted(job) THEN
            CONTINUE WHEN NOT (rule.while_running IS TRUE AND EXISTS (SELECT FROM pgjobs_job WHERE id = job));
        ELSIF rule.kind = 'debounce' THEN
            quiet := least(moment + rule.micros, (state ->> 'deadline')::bigint);
            PERFORM pgjobs_save_key(rule.key, state || jsonb_build_object(
                'until', quiet, 'arguments', run -> 'arguments', 'merges', (state -> 'merges')::int + 1));
            -- The claim goes by the key's state. The row follows for people to read, but not for ever:
            -- each update leaves a version that later ones must step over.
            IF (state -> 'merges')::int < 20 THEN
                PERFORM pgjobs_catch_up(job, run ->> 'arguments', pgjobs_moment(quiet));
            END IF;
        END IF;
        RETURN;
    END LOOP;

    job := (pgjobs_insert(json_build_array(run)))[1];
    created := true;
    PERFORM pgjobs_save_key(key, jsonb_strip_nulls(jsonb_build_object(
        'kind', kind, 'job', job, 'until', moment + micros, 'deadline', moment + max_micros, 'merges', 0)))
    FROM pgjobs_merge_rules(run);
END $$;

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
    name text;
    run jsonb;
    merged record;
    ids bigint[] := '{}';
BEGIN
    FOR name IN
        SELECT DISTINCT key COLLATE "C" FROM jsonb_array_elements(runs) given, pgjobs_merge_rules(given) ORDER BY 1
    LOOP
        PERFORM pgjobs_lock_key(name);
    END LOOP;
    FOR run IN SELECT jsonb_array_elements(runs) LOOP
        IF run ? 'merge' THEN
            merged := pgjobs_merge(run);
            ids := ids || CASE WHEN merged.created THEN merged.job ELSE -merged.job END;
        ELSE
            ids := ids || pgjobs_insert(json_build_array(run));
        END IF;
    END LOOP;
    RETURN ids;
END $$;

-- Gives a debounced job its latest arguments, and moves it and its expiry to `due` if that is later.
CREATE OR REPLACE FUNCTION pgjobs_catch_up(job bigint, arguments text, due timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE pgjobs_job SET kwargs = arguments::json, waiting_for = NULL, run_at = greatest(run_at, due),
        expires_at = expires_at + (greatest(run_at, due) - run_at)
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
            RETURN jsonb_build_object('run_at', quiet);
        END IF;
    END IF;
    RETURN NULL;
END $$;
