-- How a job leaves the running state, and how it leaves the job table.
-- These functions return the keys that a job may have freed. They never lock a key themselves:
-- the caller passes them to `pgjobs_wake` once it has committed.

CREATE OR REPLACE FUNCTION pgjobs_freed_keys(of_jobs jsonb[]) RETURNS text[]
LANGUAGE sql IMMUTABLE AS $$
    SELECT ARRAY(SELECT rule ->> 'key' FROM unnest(of_jobs) rules, jsonb_array_elements(rules) rule
                 WHERE rule ->> 'kind' IN ('concurrency', 'ordered'))
$$;

CREATE OR REPLACE FUNCTION pgjobs_departure(id bigint, rules jsonb, options jsonb, meta json) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT jsonb_build_object('id', id, 'rules', rules, 'on_failure', options -> 'on_failure', 'meta', meta::text)
$$;

-- What follows when a job that has rules or `on_failure` leaves the job table.
CREATE OR REPLACE FUNCTION pgjobs_depart(jobs jsonb, outcome text) RETURNS text[]
LANGUAGE plpgsql AS $$
BEGIN
    IF outcome IN ('dead', 'expired') THEN
        PERFORM pgjobs_insert_unrouted(
            on_failure ->> 'name', json_build_object(on_failure ->> 'parameter', id)::text, '{}',
            on_failure ->> 'module', meta)
        FROM jsonb_to_recordset(jobs) job (id bigint, on_failure jsonb, meta text) WHERE on_failure IS NOT NULL;
    END IF;
    RETURN pgjobs_leave_rules(jobs, outcome);
END $$;

-- Moves the jobs that `token` holds (NULL: that nobody holds) to the archive, or only deletes them.
-- `results` maps ids to encoded results.
CREATE OR REPLACE FUNCTION pgjobs_archive(
    ids bigint[], token bigint, outcome text, results jsonb, keep boolean, OUT ended int, OUT keys text[])
LANGUAGE plpgsql AS $$
DECLARE
    ring_slot smallint := pgjobs_slot('pgjobs_archive');
    gone_ids bigint[];
    departed jsonb;
BEGIN
    keys := '{}';
    -- Each further round cancels the children of the round before.
    LOOP
        WITH gone AS (
            DELETE FROM pgjobs_job WHERE id = ANY (ids) AND claim IS NOT DISTINCT FROM token RETURNING *),
        kept AS (
            INSERT INTO pgjobs_archive (id, slot, status, name, queue, priority, attempts, created_at, run_at,
                started_at, finished_at, meta, options, progress, errors, error_type, error_message, result, kwargs)
            SELECT id, ring_slot, outcome, name, queue, priority, attempts, created_at, run_at,
                started_at, statement_timestamp(), meta, options, progress, errors, error_type, error_message,
                CASE WHEN results IS NOT NULL THEN (results ->> id::text)::json END,
                CASE WHEN options ? 'sensitive' THEN pgjobs_without(kwargs, options -> 'sensitive') ELSE kwargs END
            FROM gone WHERE keep)
        SELECT array_agg(id),
               jsonb_agg(pgjobs_departure(id, rules, options, meta))
                   FILTER (WHERE rules IS NOT NULL OR (outcome = 'expired' AND options ? 'on_failure'))
        INTO gone_ids, departed FROM gone;
        ended := coalesce(ended, cardinality(gone_ids), 0);
        IF departed IS NOT NULL THEN
            keys := keys || pgjobs_depart(departed, outcome);
        END IF;

        EXIT WHEN NOT EXISTS (SELECT FROM pgjobs_dependency WHERE parent_id = ANY (gone_ids));
        ids := pgjobs_tell_children(gone_ids, outcome, results);
        EXIT WHEN cardinality(ids) = 0;
        SELECT NULL, 'cancelled', NULL, true INTO token, outcome, results, keep;
    END LOOP;
END $$;

-- Arguments that are not a plain object have names that cannot be told apart here, so all of them go.
CREATE OR REPLACE FUNCTION pgjobs_without(kwargs json, names jsonb) RETURNS json
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    IF json_typeof(kwargs) <> 'object' OR kwargs -> '$pgjobs' IS NOT NULL THEN
        RETURN '{}';
    END IF;
    RETURN (SELECT coalesce(json_object_agg(key, value), '{}') FROM json_each(kwargs) WHERE NOT names ? key);
END $$;

CREATE OR REPLACE FUNCTION pgjobs_bury(ids bigint[]) RETURNS text[]
LANGUAGE plpgsql AS $$
DECLARE
    departed jsonb;
BEGIN
    WITH gone AS (DELETE FROM pgjobs_job WHERE id = ANY (ids) RETURNING *),
    buried AS (
        INSERT INTO pgjobs_dead (id, status, name, queue, priority, attempts, created_at, run_at, started_at,
            kwargs, meta, options, rules, progress, errors, error_type, error_message)
        SELECT id, 'dead', name, queue, priority, attempts, created_at, run_at, started_at,
            kwargs, meta, options, rules, progress, errors, error_type, error_message
        FROM gone)
    SELECT jsonb_agg(pgjobs_departure(id, rules, options, meta))
    INTO departed FROM gone WHERE rules IS NOT NULL OR options ? 'on_failure';
    RETURN pgjobs_depart(departed, 'dead');
END $$;

-- The fast path: plain successes, in groups of one claim each. Then forgets the claims in `spent`,
-- unless the server's `life` has changed: a failover may have undone their earlier outcomes.
-- A row that someone has locked makes it give up quickly; `pgjobs_record` then takes the others.
CREATE OR REPLACE FUNCTION pgjobs_succeed(groups json, spent bigint[], life text) RETURNS text[]
LANGUAGE plpgsql SET lock_timeout = '100ms' /* pinned plans */ AS $$
DECLARE
    batch record;
    keys text[] := '{}';
BEGIN
    FOR batch IN SELECT * FROM json_to_recordset(groups) AS (token bigint, ids bigint[], results jsonb, keep boolean)
    LOOP
        keys := keys || (pgjobs_archive(batch.ids, batch.token, 'succeeded', batch.results, batch.keep)).keys;
    END LOOP;
    DELETE FROM pgjobs_claim WHERE id = ANY (spent) AND (life IS NULL OR life = pgjobs_life());
    RETURN keys;
END $$;

-- Ends an atomic job inside its own transaction. If it returns NULL the claim was lost: roll back.
CREATE OR REPLACE FUNCTION pgjobs_commit(job bigint, token bigint, result text, keep boolean, last_progress jsonb)
RETURNS text[] LANGUAGE plpgsql /* pinned plans */ AS $$
DECLARE
    archived record;
BEGIN
    -- The row stays locked until COMMIT, which a frozen or vanished host would never send.
    SET LOCAL idle_in_transaction_session_timeout = '30s';
    IF last_progress IS NOT NULL THEN
        UPDATE pgjobs_job SET progress = last_progress WHERE id = job AND claim = token;
    END IF;
    archived := pgjobs_archive(ARRAY[job], token, 'succeeded', jsonb_build_object(job, result), keep);
    RETURN CASE WHEN archived.ended > 0 THEN archived.keys END;
END $$;

-- Records outcomes of any kind; `store.records.Outcome` describes them. One whose claim is no longer
-- current changes nothing. Those whose rows are locked come back as `busy`, to be recorded later.
CREATE OR REPLACE FUNCTION pgjobs_record(outcomes jsonb, OUT busy bigint[], OUT keys text[])
LANGUAGE plpgsql /* pinned plans */ AS $$
DECLARE
    moment timestamptz := statement_timestamp();
    -- By id, the outcomes whose claims are current. A join instead could be planned as a scan of every job.
    by_id jsonb;
    ids bigint[];
    routed bigint[];
    endings jsonb;
    ending record;
BEGIN
    SELECT coalesce(jsonb_object_agg(job.id, given), '{}'), array_agg(job.id),
           array_agg(job.id) FILTER (WHERE given -> 'route' <> 'null'),
           pgjobs_freed_keys(array_agg(job.rules) FILTER (WHERE job.rules IS NOT NULL))
    INTO by_id, ids, routed, keys
    FROM jsonb_array_elements(outcomes) given, LATERAL (
        SELECT id, rules FROM pgjobs_job WHERE id = (given -> 'id')::bigint AND claim = (given -> 'token')::bigint
        FOR UPDATE SKIP LOCKED) job;
    busy := ARRAY(
        SELECT given.id FROM jsonb_to_recordset(outcomes) given (id bigint, token bigint)
        WHERE CASE WHEN NOT by_id ? given.id::text
                   THEN (SELECT claim FROM pgjobs_job WHERE id = given.id) = given.token END);

    WITH released AS (
        UPDATE pgjobs_job job SET (claim, attempts, started_at, progress, options, errors, error_type, error_message,
                                   queue, priority, meta, rules, run_at, expires_at) = (
            SELECT NULL::bigint,
                job.attempts - (NOT held.spent)::int,
                CASE WHEN held.started OR job.attempts > 1 OR job.options ? 'began' THEN job.started_at END,
                coalesce(held.progress, job.progress),
                -- A verdict stands until it has cost an attempt.
                nullif((coalesce(job.options, '{}') - CASE WHEN held.spent THEN 'verdict' ELSE '' END)
                    || coalesce(held.options, '{}')
                    || CASE WHEN held.started AND NOT held.spent THEN '{"began": true}' ELSE '{}' END::jsonb, '{}'),
                -- The first error and the last 99 are kept.
                CASE WHEN held.error IS NULL THEN job.errors ELSE
                    CASE WHEN jsonb_array_length(job.errors) >= 100 THEN job.errors - 1 ELSE coalesce(job.errors, '[]') END
                    || (held.error || jsonb_build_object('attempt', job.attempts, 'at', moment)) END,
                coalesce(held.error ->> 'type', job.error_type),
                coalesce(left(held.error ->> 'message', 500), job.error_message),
                coalesce(held.route ->> 'queue', job.queue),
                coalesce((held.route -> 'priority')::smallint, job.priority),
                coalesce((held.route ->> 'meta')::json, job.meta),
                CASE WHEN held.route IS NULL THEN job.rules ELSE held.route -> 'rules' END,
                coalesce((held.route ->> 'run_at')::timestamptz, moment + held.delay * interval '1 second', job.run_at),
                CASE WHEN NOT held.started THEN coalesce(
                    coalesce((held.route ->> 'run_at')::timestamptz, job.created_at)
                    + (held.route -> 'expires')::float8 * interval '1 second', job.expires_at) END
            FROM jsonb_to_record(by_id -> job.id::text) held (
                started boolean, spent boolean, delay float8, error jsonb, options jsonb, progress jsonb, route jsonb))
        WHERE job.id = ANY (ids)
        RETURNING job.id, job.cancel_requested)
    SELECT jsonb_agg(grouped) INTO endings FROM (
        SELECT CASE WHEN cancel_requested AND status <> 'succeeded' THEN 'cancelled' ELSE status END AS status,
               keep, array_agg(id) AS ids, jsonb_object_agg(id, result) AS results
        FROM released, jsonb_to_record(by_id -> id::text) held (status text, keep boolean, result text)
        GROUP BY 1, 2) grouped;

    IF cardinality(routed) > 0 THEN
        DELETE FROM pgjobs_ticket WHERE key = '' AND job_id = ANY (routed);
        PERFORM pgjobs_take_tickets(routed);
        PERFORM pgjobs_merge_routed(id, by_id -> id::text -> 'route') FROM unnest(routed) id
        WHERE by_id -> id::text -> 'route' ? 'merge' ORDER BY id;
    END IF;
    FOR ending IN SELECT * FROM jsonb_to_recordset(endings) AS (status text, keep boolean, ids bigint[], results jsonb)
    LOOP
        IF ending.status = 'pending' THEN
            PERFORM pgjobs_wake_workers();
        ELSIF ending.status = 'dead' THEN
            keys := keys || pgjobs_bury(ending.ids);
        ELSE
            keys := keys || (pgjobs_archive(ending.ids, NULL, ending.status, ending.results, ending.keep)).keys;
        END IF;
    END LOOP;
END $$;

-- The jobs that these claims still hold.
CREATE OR REPLACE FUNCTION pgjobs_held(tokens bigint[])
RETURNS TABLE (job_id bigint, token bigint, lost int, cancel boolean)
LANGUAGE plpgsql STABLE /* pinned plans */ AS $$
BEGIN
    RETURN QUERY
    SELECT job.id, batch.id, coalesce((job.options -> 'lost')::int, 0), job.cancel_requested IS TRUE
    FROM pgjobs_claim batch, LATERAL (
        SELECT * FROM pgjobs_job WHERE id = ANY (batch.job_ids) AND claim = batch.id OFFSET 0) job
    WHERE batch.id = ANY (tokens);
END $$;
