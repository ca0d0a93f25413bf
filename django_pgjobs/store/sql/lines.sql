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

-- The lowest ticket written by the transactions in [low, high). Sorting is forbidden so that the primary
-- key, which looks as good while the table is empty, cannot be chosen.
CREATE OR REPLACE FUNCTION pgjobs_lowest_ticket(key_name text, low xid8, high xid8) RETURNS bigint
LANGUAGE plpgsql STABLE SET enable_sort = off AS $$
BEGIN
    RETURN (SELECT min(job_id) FROM (
        SELECT job_id FROM pgjobs_ticket WHERE key = key_name AND txid > '0' AND txid >= low AND txid < high
        ORDER BY txid OFFSET 0) ticket);
END $$;

-- Brings `line` up to date: its `first` is the lowest committed ticket of the key, or null.
-- Like a bookmark it reads on from the last first, and finds late commits by their transactions.
CREATE OR REPLACE FUNCTION pgjobs_line(key_name text, line jsonb) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
    life text := pgjobs_life();
    snapshot pg_snapshot := pg_current_snapshot();
    since pg_snapshot := line ->> 'snapshot';
    own xid8 := pg_current_xact_id_if_assigned();
    start bigint := 0;
BEGIN
    IF line ->> 'life' = life AND pg_snapshot_xmax(since) <= pg_snapshot_xmax(snapshot) THEN
        SELECT least((line ->> 'first')::bigint, min(pgjobs_lowest_ticket(key_name, low, high))) INTO start
        FROM (SELECT * FROM pgjobs_finished_between(since, snapshot)
              -- A snapshot does not list the transaction that took it.
              UNION ALL
              SELECT x::text::xid8, (x + 1)::text::xid8
              FROM unnest(ARRAY[(line ->> 'txid')::bigint, own::text::bigint]) x) finished;
    END IF;
    RETURN jsonb_build_object(
        'life', life, 'snapshot', snapshot, 'txid', own,
        'first', (SELECT job_id FROM pgjobs_ticket WHERE key = key_name AND job_id >= start AND pgjobs_is_open(job_id)
                  ORDER BY job_id LIMIT 1));
END $$;

-- The lowest id in the nameless queue. Its line is only a cache, so a worker that finds it locked does not wait.
CREATE OR REPLACE FUNCTION pgjobs_first_unrouted() RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    line jsonb := pgjobs_line('', pgjobs_key_state('') -> 'line');
BEGIN
    IF pg_try_advisory_xact_lock(1885825635, 0) THEN
        PERFORM pgjobs_save_key('', jsonb_build_object('line', line));
    END IF;
    RETURN (line ->> 'first')::bigint;
END $$;
