-- What people do to jobs. Each function returns the ids that it changed, so doing it twice is harmless.

-- Adds a reason to the errors of jobs that are ended from outside. The caller holds their locks.
CREATE OR REPLACE FUNCTION pgjobs_explain(ids bigint[], reason text) RETURNS void
LANGUAGE sql AS $$
    UPDATE pgjobs_job SET error_type = 'django_pgjobs.exceptions.Cancel', error_message = reason,
        errors = coalesce(errors, '[]') || jsonb_build_object(
            'type', 'django_pgjobs.exceptions.Cancel', 'message', reason, 'traceback', '',
            'attempt', attempts, 'at', statement_timestamp())
    WHERE id = ANY (ids)
$$;

-- Cancels jobs that are not running, and asks the workers of those that are to stop them.
CREATE OR REPLACE FUNCTION pgjobs_cancel(ids bigint[], OUT changed bigint[], OUT keys text[])
LANGUAGE plpgsql /* pinned plans */ AS $$
BEGIN
    changed := ARRAY(SELECT id FROM pgjobs_job WHERE id = ANY (ids) AND cancel_requested IS NOT TRUE
                     ORDER BY id FOR UPDATE);
    PERFORM pgjobs_catch_up(changed);
    UPDATE pgjobs_job SET cancel_requested = true WHERE id = ANY (changed) AND claim IS NOT NULL;
    -- Nobody knows yet which arguments of an unrouted job are sensitive, so none is archived.
    UPDATE pgjobs_job
    SET options = jsonb_build_object('sensitive', ARRAY(SELECT json_object_keys(kwargs))) || coalesce(options, '{}')
    WHERE id = ANY (changed) AND (queue = '' AND json_typeof(kwargs) = 'object' AND kwargs::text <> '{}') IS TRUE;
    keys := (pgjobs_archive(changed, NULL, 'cancelled', NULL, true)).keys;
END $$;

-- Gives dead jobs a fresh set of attempts. They keep their ids, errors and count of attempts.
CREATE OR REPLACE FUNCTION pgjobs_revive(ids bigint[]) RETURNS bigint[]
LANGUAGE plpgsql /* pinned plans */ AS $$
DECLARE
    revived bigint[];
    ruled bigint[];
BEGIN
    WITH gone AS (
        DELETE FROM pgjobs_dead
        WHERE id = ANY (ARRAY(SELECT id FROM pgjobs_dead WHERE id = ANY (ids) ORDER BY id FOR UPDATE))
        RETURNING *),
    inserted AS (
        INSERT INTO pgjobs_job (id, name, queue, priority, attempts, created_at, started_at,
            kwargs, meta, rules, errors, error_type, error_message, options)
        SELECT id, name, queue, priority, attempts, created_at, coalesce(started_at, finished_at),
            kwargs, meta, rules, errors, error_type, error_message,
            (coalesce(options, '{}') - '{lost, dropped, put_off_for}'::text[])
            || jsonb_build_object('prior_attempts', attempts)
        FROM gone RETURNING id, rules IS NOT NULL AS has_rules)
    SELECT coalesce(array_agg(id), '{}'), array_agg(id) FILTER (WHERE has_rules) INTO revived, ruled FROM inserted;
    PERFORM pgjobs_take_tickets(ruled), pgjobs_wake_workers();
    RETURN revived;
END $$;

-- Archives dead jobs as cancelled, which cancels the jobs that depend on them.
CREATE OR REPLACE FUNCTION pgjobs_discard(ids bigint[], OUT changed bigint[], OUT keys text[])
LANGUAGE sql AS $$
    SELECT * FROM pgjobs_cancel(pgjobs_revive(ids))
$$;

-- Makes jobs that are due later due now. Their rules still apply.
CREATE OR REPLACE FUNCTION pgjobs_run_now(ids bigint[]) RETURNS bigint[]
LANGUAGE plpgsql /* pinned plans */ AS $$
DECLARE
    changed bigint[] := ARRAY(
        SELECT id FROM pgjobs_job WHERE id = ANY (ids) AND (claim IS NULL AND run_at > statement_timestamp()) IS TRUE
        ORDER BY id FOR UPDATE);
BEGIN
    PERFORM pgjobs_catch_up(changed);
    UPDATE pgjobs_job SET run_at = statement_timestamp(), waiting_for = NULL WHERE id = ANY (changed);
    PERFORM pgjobs_wake_workers();
    RETURN changed;
END $$;

-- Archives up to `most` jobs that were not started in time, whether or not a worker serves their queue.
CREATE OR REPLACE FUNCTION pgjobs_expire(most int, OUT ended int, OUT keys text[])
LANGUAGE plpgsql /* pinned plans */ AS $$
DECLARE
    ids bigint[] := ARRAY(SELECT id FROM pgjobs_job WHERE expires_at <= statement_timestamp() AND claim IS NULL
                          ORDER BY expires_at LIMIT most FOR UPDATE SKIP LOCKED);
BEGIN
    PERFORM pgjobs_catch_up(ids);
    SELECT * INTO ended, keys FROM pgjobs_archive(
        ARRAY(SELECT id FROM pgjobs_job WHERE id = ANY (ids) AND (expires_at <= statement_timestamp()) IS TRUE),
        NULL, 'expired', NULL, true);
END $$;
