-- Which events a position has yet to read. The plain SQL functions here are inlined into their callers' plans.
-- The snapshot '1:1:' is before every transaction.

CREATE OR REPLACE FUNCTION pgjobs_end_of_time() RETURNS pg_snapshot
LANGUAGE sql IMMUTABLE AS $$
    SELECT '9223372036854775807:9223372036854775807:'::pg_snapshot
$$;

-- Sorts snapshots of one epoch from the earliest to the latest.
CREATE OR REPLACE FUNCTION pgjobs_snapshot_rank(taken pg_snapshot) RETURNS bigint[]
LANGUAGE sql IMMUTABLE AS $$
    SELECT ARRAY[pg_snapshot_xmax(taken)::text::bigint, -(SELECT count(*) FROM pg_snapshot_xip(taken))]
$$;

CREATE OR REPLACE FUNCTION pgjobs_newest_position(subscription int, of_shard int) RETURNS SETOF pgjobs_position
LANGUAGE sql STABLE AS $$
    SELECT * FROM pgjobs_position WHERE subscription_id = subscription AND shard = of_shard
    ORDER BY sequence DESC LIMIT 1
$$;

CREATE OR REPLACE FUNCTION pgjobs_positions(sub pgjobs_subscription) RETURNS SETOF pgjobs_position
LANGUAGE sql STABLE AS $$
    SELECT pos.* FROM generate_series(0, sub.shards - 1) n, pgjobs_newest_position(sub.id, n) pos
$$;

-- Whether an event of the topic is for this shard.
CREATE OR REPLACE FUNCTION pgjobs_wants(sub pgjobs_subscription, pos pgjobs_position, event pgjobs_event)
RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT (sub.types IS NULL OR sub.types ? event.type)
       AND (sub.shards = 1 OR abs(coalesce(hashtextextended(event.key, 0), event.id) % sub.shards) = pos.shard)
       AND (pos.early_id IS NULL OR event.id > pos.early_id OR event.txid <> pos.early_txid)
$$;

-- A topic's events that committed between two snapshots.
CREATE OR REPLACE FUNCTION pgjobs_events_between(of_topic text, in_epoch int, since pg_snapshot, until pg_snapshot)
RETURNS SETOF pgjobs_event LANGUAGE sql STABLE AS $$
    SELECT event.* FROM pgjobs_finished_between(since, until) span, LATERAL (
        SELECT * FROM pgjobs_event
        WHERE topic = of_topic AND epoch = in_epoch AND txid > '0' AND txid >= span.low AND txid < span.high
        OFFSET 0) event
$$;

-- The rest of the open window, found by walking the ids.
CREATE OR REPLACE FUNCTION pgjobs_rest_of_window(sub pgjobs_subscription, pos pgjobs_position)
RETURNS SETOF pgjobs_event LANGUAGE sql STABLE AS $$
    SELECT * FROM pgjobs_event event
    WHERE id > pos.after_id AND id <= pos.last_id AND topic = sub.topic AND epoch = pos.epoch
      AND pg_visible_in_snapshot(txid, pos.until) AND NOT pg_visible_in_snapshot(txid, pos.since)
      AND pgjobs_wants(sub, pos, event)
$$;

-- The next events of the open window, by id. A large window is paged through. A slow transaction can make a
-- small one span millions of ids, so that is read whole and sorted.
CREATE OR REPLACE FUNCTION pgjobs_page(sub pgjobs_subscription, pos pgjobs_position, most int)
RETURNS SETOF pgjobs_event LANGUAGE sql STABLE AS $$
    (SELECT * FROM pgjobs_rest_of_window(sub, pos)
     WHERE pos.events * ceil(pos.events::float8 / most) >= pos.last_id - pos.after_id
     ORDER BY id LIMIT most)
    UNION ALL
    (SELECT * FROM pgjobs_events_between(sub.topic, pos.epoch, pos.since, pos.until) event
     WHERE pos.events * ceil(pos.events::float8 / most) < pos.last_id - pos.after_id
       AND id > pos.after_id AND pgjobs_wants(sub, pos, event)
     ORDER BY id LIMIT most)
$$;

-- How many events the next batch may have. It holds 16 MiB of payloads at most, or one event.
CREATE OR REPLACE FUNCTION pgjobs_batch_size(sub pgjobs_subscription, pos pgjobs_position, most int) RETURNS int
LANGUAGE plpgsql STABLE AS $$
BEGIN
    most := least(most, pos.cap);
    IF least(most, pos.events) * pos.largest <= 16777216 THEN
        RETURN most;
    END IF;
    RETURN (SELECT greatest(count(*), 1)
            FROM (SELECT sum(bytes) OVER (ORDER BY id) AS so_far FROM pgjobs_page(sub, pos, most)) page
            WHERE so_far <= 16777216);
END $$;

-- Everything that is committed and unread, the oldest roughly first.
CREATE OR REPLACE FUNCTION pgjobs_unread(sub pgjobs_subscription, pos pgjobs_position) RETURNS SETOF pgjobs_event
LANGUAGE sql STABLE AS $$
    SELECT * FROM pgjobs_rest_of_window(sub, pos)
    UNION ALL
    SELECT * FROM pgjobs_events_between(sub.topic, pos.epoch, coalesce(pos.until, pos.since), pgjobs_end_of_time()) event
    WHERE pgjobs_wants(sub, pos, event)
    UNION ALL
    SELECT * FROM pgjobs_event event
    WHERE topic = sub.topic AND epoch > pos.epoch AND txid > '0' AND pgjobs_wants(sub, pos, event)
$$;

-- Opens the window that ends at `until`. Its bounds are worked out once, here.
CREATE OR REPLACE FUNCTION pgjobs_open_window(sub pgjobs_subscription, pos pgjobs_position, until pg_snapshot)
RETURNS pgjobs_position LANGUAGE plpgsql AS $$
BEGIN
    pos.until := until;
    SELECT min(id) FILTER (WHERE wanted) - 1, max(id) FILTER (WHERE wanted), count(*), max(bytes)
    INTO pos.after_id, pos.last_id, pos.events, pos.largest
    FROM (SELECT id, bytes, pgjobs_wants(sub, pos, event) AS wanted
          FROM pgjobs_events_between(sub.topic, pos.epoch, pos.since, until) event) windowed;
    RETURN pos;
END $$;

CREATE OR REPLACE FUNCTION pgjobs_close_window(pos pgjobs_position) RETURNS pgjobs_position
LANGUAGE plpgsql AS $$
BEGIN
    pos.since := pos.until;
    IF pos.until::text = pgjobs_end_of_time()::text THEN
        pos.epoch := pos.epoch + 1;
        pos.since := '1:1:';
    END IF;
    SELECT NULL, NULL, NULL, NULL, NULL INTO pos.until, pos.after_id, pos.last_id, pos.events, pos.largest;
    RETURN pos;
END $$;
