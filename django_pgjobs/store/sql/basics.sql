-- Small pieces that the other files share.

CREATE OR REPLACE FUNCTION pgjobs_micros(moment timestamptz) RETURNS bigint
LANGUAGE sql STABLE AS $$
    SELECT (extract(epoch FROM moment) * 1000000)::bigint
$$;

CREATE OR REPLACE FUNCTION pgjobs_moment(micros bigint) RETURNS timestamptz
LANGUAGE sql STABLE AS $$
    SELECT timestamptz 'epoch' + micros * interval '1 microsecond'
$$;

-- Changes whenever transaction ids may have been reused: after a restart or failover (the start time),
-- a crash (which resets statistics) or a restore (which builds indexes last).
CREATE OR REPLACE FUNCTION pgjobs_life() RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT concat_ws(' ', extract(epoch FROM pg_postmaster_start_time()),
                     extract(epoch FROM pg_stat_get_bgwriter_stat_reset_time()),
                     to_regclass('pgjobs_job_txid')::oid)
$$;

-- The transactions that had finished by `until` but not by `since`, as ranges [low, high).
-- Reading only these never touches the rows of a large enqueue that is still uncommitted.
CREATE OR REPLACE FUNCTION pgjobs_finished_between(since pg_snapshot, until pg_snapshot)
RETURNS TABLE (low xid8, high xid8)
LANGUAGE sql STABLE AS $$
    SELECT lower(span)::text::xid8, upper(span)::text::xid8
    FROM unnest(
        (SELECT coalesce(range_agg(int8range(x::text::bigint, x::text::bigint + 1)), '{}')
         FROM pg_snapshot_xip(since) x)
        + int8multirange(int8range(pg_snapshot_xmax(since)::text::bigint,
                                   greatest(pg_snapshot_xmax(since), pg_snapshot_xmax(until))::text::bigint))
        - (SELECT coalesce(range_agg(int8range(x::text::bigint, x::text::bigint + 1)), '{}')
           FROM pg_snapshot_xip(until) x)
    ) span
$$;

-- Wakes idle workers when the caller commits. A transaction that notifies holds a cluster-wide lock
-- through its commit, so of those that began in the same tenth of a second only one at a time does.
-- The others are found by the quick polls that follow every wake-up.
CREATE OR REPLACE FUNCTION pgjobs_wake_workers() RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF pg_try_advisory_xact_lock(1885825634, ((date_part('epoch', now()) * 10)::bigint % 1000000)::int) THEN
        NOTIFY pgjobs;
    END IF;
END $$;

-- The partition of a ring that takes rows now. Any slot is correct; time keeps rows of one age together.
CREATE OR REPLACE FUNCTION pgjobs_slot(ring text) RETURNS smallint
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN floor(date_part('epoch', statement_timestamp())
                 / coalesce((SELECT slot_seconds FROM pgjobs_ring WHERE "table" = ring), 75600))::bigint % 10;
END $$;
