-- A job as `store.lookup.JobState`. One statement reads all three tables, so a job that is moving is not missed.
CREATE OR REPLACE FUNCTION pgjobs_state(job_id bigint, with_arguments boolean) RETURNS text
LANGUAGE plpgsql STABLE /* pinned plans */ AS $$
BEGIN
    RETURN (SELECT to_json(job)::text FROM (
        SELECT name, status, queue, priority, attempts, created_at, run_at, started_at, finished_at, errors, options,
            progress, uncommitted, meta::text, result::text, CASE WHEN with_arguments THEN kwargs::text END AS arguments
        FROM (
            SELECT name, status, queue, priority, attempts, created_at, run_at, started_at, errors, options, meta,
                kwargs, NULL::timestamptz AS finished_at, NULL::json AS result,
                coalesce((SELECT progress -> job.id::text FROM pgjobs_claim WHERE id = job.claim), progress) AS progress,
                (txid = pg_current_xact_id_if_assigned()) IS TRUE AS uncommitted
            FROM pgjobs_job job WHERE id = job_id
            UNION ALL
            SELECT name, status, queue, priority, attempts, created_at, run_at, started_at, errors, options, meta,
                kwargs, finished_at, NULL, progress, false
            FROM pgjobs_dead WHERE id = job_id
            UNION ALL
            SELECT name, status, queue, priority, attempts, created_at, run_at, started_at, errors, options, meta,
                kwargs, finished_at, result, progress, false
            FROM pgjobs_archive WHERE id = job_id
            LIMIT 1) found) job);
END $$;
