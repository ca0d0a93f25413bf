-- `Ordered`. A job takes a ticket when it is enqueued, which locks nothing, and may run when no committed
-- ticket of its key is lower. Jobs in the nameless queue hold tickets of the empty key.

CREATE OR REPLACE FUNCTION pgjobs_take_tickets(ids bigint[]) RETURNS void
LANGUAGE plpgsql /* pinned plans */ AS $$
BEGIN
    INSERT INTO pgjobs_ticket (key, job_id)
    SELECT rule.key, job.id FROM pgjobs_job job, jsonb_to_recordset(job.rules) rule (kind text, key text)
    WHERE job.id = ANY (ids) AND rule.kind IN ('ordered', 'unrouted')
    ON CONFLICT DO NOTHING;
END $$;

-- Brings up to date the `line` of each ordered key: its `first` is the lowest committed ticket, or null.
-- Like a bookmark it reads on from the last first, and finds late commits by their transactions.
CREATE OR REPLACE FUNCTION pgjobs_refresh_lines(names text[], states jsonb[]) RETURNS jsonb[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    life text := pgjobs_life();
    horizon xid8 := pg_snapshot_xmax(pg_current_snapshot());
    others xid8[] := ARRAY(SELECT pg_snapshot_xip(pg_current_snapshot()));
    -- A snapshot does not list the transaction that took it.
    own xid8[] := array_remove(ARRAY[pg_current_xact_id_if_assigned()], NULL);
    bookmark jsonb := jsonb_build_object('life', life, 'xmax', horizon::text, 'unfinished', (others || own)::text);
BEGIN
    RETURN ARRAY(
        SELECT CASE WHEN state ->> 'kind' = 'ordered' THEN jsonb_set(state, '{line}', bookmark || jsonb_build_object(
            'first', (SELECT job_id FROM pgjobs_first_ticket(key_name, start)))) ELSE state END
        FROM unnest(names, states) given (key_name, state), LATERAL (
            SELECT CASE WHEN state #>> '{line, life}' = life AND (state #>> '{line, xmax}')::xid8 <= horizon THEN (
                SELECT least((state #>> '{line, first}')::bigint, min(job_id))
                FROM pgjobs_late_tickets(key_name, state -> 'line', horizon, others, own))
            ELSE 0 END AS start OFFSET 0) resumed);
END $$;

-- The tickets of transactions that had not finished when `line` was saved, but for the `others` that still
-- have not. Inlined into its caller.
CREATE OR REPLACE FUNCTION pgjobs_late_tickets(key_name text, line jsonb, horizon xid8, others xid8[], own xid8[])
RETURNS TABLE (job_id bigint) LANGUAGE sql STABLE AS $$
    SELECT job_id FROM (
        SELECT (line ->> 'xmax')::xid8, horizon
        UNION ALL
        SELECT x, x FROM unnest((line ->> 'unfinished')::xid8[] || own) x WHERE x <> ALL (others)
    ) finished (low, high), LATERAL (
        SELECT job_id FROM pgjobs_ticket
        WHERE reverse(key) = reverse(key_name) AND txid > '0' AND txid BETWEEN low AND high OFFSET 0) ticket
$$;

-- Passes over the tickets of jobs that someone has deleted. Inlined into its caller.
CREATE OR REPLACE FUNCTION pgjobs_first_ticket(key_name text, start bigint)
RETURNS TABLE (job_id bigint) LANGUAGE sql STABLE AS $$
    SELECT job_id FROM pgjobs_ticket
    WHERE key = key_name AND job_id >= start
      AND coalesce((SELECT true FROM pgjobs_job WHERE id = job_id), (SELECT true FROM pgjobs_dead WHERE id = job_id))
    ORDER BY job_id LIMIT 1
$$;

-- The lowest id in the nameless queue. Its line is only a cache, so a worker that finds it locked does not wait.
CREATE OR REPLACE FUNCTION pgjobs_first_unrouted() RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    state jsonb := (pgjobs_refresh_lines('{""}', ARRAY[pgjobs_key_state('') || '{"kind": "ordered"}']))[1];
BEGIN
    IF pg_try_advisory_xact_lock(1885825635, 0) THEN
        PERFORM pgjobs_save_key('', state);
    END IF;
    RETURN (state #>> '{line, first}')::bigint;
END $$;
