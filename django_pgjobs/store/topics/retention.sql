-- What housekeeping may remove.

-- Whether a partition has an event that is newer than `cutoff`, or unread.
-- Ids follow time to within a statement's length, so its last rows tell its age.
CREATE OR REPLACE FUNCTION pgjobs_events_needed(ring_slot int, cutoff timestamptz) RETURNS boolean
LANGUAGE plpgsql /* pinned plans */ AS $$
DECLARE
    newest timestamptz := (SELECT max(published_at) FROM (
        SELECT published_at FROM pgjobs_event WHERE slot = ring_slot ORDER BY id DESC LIMIT 1000) last_rows);
BEGIN
    IF newest IS NULL OR newest > cutoff THEN
        RETURN newest IS NOT NULL;
    END IF;
    RETURN EXISTS (SELECT FROM pgjobs_readers(),
                       LATERAL (SELECT FROM pgjobs_unread(sub, pos) WHERE slot = ring_slot LIMIT 1) unread);
END $$;

-- Deletes some of each shard's oldest positions, and never its newest.
CREATE OR REPLACE FUNCTION pgjobs_prune_positions(age float8, most int) RETURNS int
LANGUAGE sql /* pinned plans */ AS $$
    WITH gone AS (
        DELETE FROM pgjobs_position WHERE (subscription_id, shard, sequence) IN (
            SELECT subscription_id, shard, oldest.sequence
            FROM pgjobs_subscription sub, pgjobs_positions(sub) newest, LATERAL (
                SELECT sequence, created_at FROM pgjobs_position
                WHERE subscription_id = sub.id AND shard = newest.shard AND sequence < newest.sequence
                ORDER BY sequence LIMIT most) oldest
            WHERE oldest.created_at < statement_timestamp() - age * interval '1 second'
            LIMIT most)
        RETURNING 1)
    SELECT count(*)::int FROM gone
$$;
