-- Finding where jobs are. `store/bookmarks.py` keeps what is found.
-- A position in a lane is [due time in microseconds, id]; a span is two positions, both included.

-- Reports where claimable rows have appeared since the snapshot `since`. When that snapshot belongs to
-- another life of the server, it reports the head of every lane instead.
-- STABLE, so that the snapshot it returns is the one that it read with.
CREATE OR REPLACE FUNCTION pgjobs_look(known_life text, since pg_snapshot, queues text[], excluded text[])
RETURNS text LANGUAGE plpgsql STABLE /* pinned plans */ AS $$
DECLARE
    life text := pgjobs_life();
    snapshot pg_snapshot := pg_current_snapshot();
    moment timestamptz := statement_timestamp();
    cold boolean := known_life IS DISTINCT FROM life OR pg_snapshot_xmax(since) > pg_snapshot_xmax(snapshot);
    spans json;
BEGIN
    IF cold THEN
        WITH RECURSIVE head AS (
            (SELECT queue, priority, run_at FROM pgjobs_job
             WHERE waiting_for IS NULL AND claim IS NULL
             ORDER BY queue, priority, run_at LIMIT 1)
            UNION ALL
            SELECT next.* FROM head, LATERAL (
                SELECT queue, priority, run_at FROM pgjobs_job
                WHERE (queue, priority) > (head.queue, head.priority) AND waiting_for IS NULL AND claim IS NULL
                ORDER BY queue, priority, run_at LIMIT 1) next)
        SELECT json_agg(json_build_array(queue, priority, json_build_array(pgjobs_micros(run_at), 0), NULL))
        INTO spans FROM head
        WHERE (queues IS NULL OR queue = ANY (queues)) AND queue <> ALL (excluded);
    ELSIF since::text <> snapshot::text THEN
        -- One exact span for each due time, so that a late row drags no bookmark back over dead rows.
        -- Rows that are due later share an open span, and a very large find is reported more coarsely.
        WITH instant AS (
            SELECT queue, priority, min(run_at) AS run_at, min(id) AS low, max(id) AS high,
                   min(run_at) > moment AS later
            FROM pgjobs_finished_between(since, snapshot) finished, LATERAL (
                SELECT queue, priority, run_at, id FROM pgjobs_job
                WHERE txid > '0' AND txid >= finished.low AND txid < finished.high
                  AND (claim IS NULL AND waiting_for IS NULL) IS TRUE
                  AND (queues IS NULL OR queue = ANY (queues)) AND queue <> ALL (excluded)
                OFFSET 0) job
            GROUP BY queue, priority, least(run_at, moment + interval '1 microsecond')),
        numbered AS (
            SELECT *, row_number() OVER (ORDER BY queue, priority, run_at) / (1 + count(*) OVER () / 20000) AS part
            FROM instant)
        SELECT json_agg(span) INTO spans FROM (
            SELECT json_build_array(
                queue, priority, ARRAY[pgjobs_micros(min(run_at)), CASE WHEN later THEN 0 ELSE min(low) END],
                CASE WHEN NOT later THEN ARRAY[pgjobs_micros(max(run_at)), max(high)] END) AS span
            FROM numbered GROUP BY queue, priority, later, part) found;
    END IF;
    RETURN json_build_object(
        'life', life, 'snapshot', snapshot, 'now', pgjobs_micros(moment), 'cold', cold,
        'paused', ARRAY(SELECT name FROM pgjobs_queue ORDER BY name), 'spans', coalesce(spans, '[]'));
END $$;
