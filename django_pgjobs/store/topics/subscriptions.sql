-- Making, resharding, rewinding and removing subscriptions.

-- Where each subscription that only publishers have seen will start: at the earliest of their notes.
CREATE OR REPLACE FUNCTION pgjobs_unmade() RETURNS SETOF pgjobs_declaration
LANGUAGE sql STABLE AS $$
    SELECT DISTINCT ON (topic, name) * FROM pgjobs_declaration note
    WHERE NOT EXISTS (SELECT FROM pgjobs_subscription WHERE topic = note.topic AND name = note.name)
    ORDER BY topic, name, epoch, pgjobs_snapshot_rank(since)
$$;

-- Every shard that holds events back, with a stand-in for each subscription that is not made yet.
CREATE OR REPLACE FUNCTION pgjobs_readers() RETURNS TABLE (sub pgjobs_subscription, pos pgjobs_position)
LANGUAGE sql STABLE AS $$
    SELECT sub, pos FROM pgjobs_subscription sub, pgjobs_positions(sub) pos
    UNION ALL
    SELECT json_populate_record(NULL::pgjobs_subscription, json_build_object(
               'topic', topic, 'name', name, 'kind', '', 'queue', '', 'shards', 1)),
           json_populate_record(NULL::pgjobs_position, json_build_object(
               'epoch', epoch, 'since', since, 'created_at', created_at))
    FROM pgjobs_unmade()
$$;

CREATE OR REPLACE FUNCTION pgjobs_subscription_names() RETURNS TABLE (topic text, name text, id int, kind text)
LANGUAGE sql STABLE AS $$
    SELECT topic, name, id, kind FROM pgjobs_subscription UNION ALL SELECT topic, name, NULL, '' FROM pgjobs_unmade()
$$;

-- Makes a subscription, or brings its options up to date. Returns its id.
CREATE OR REPLACE FUNCTION pgjobs_register(
    to_topic text, its_name text, its_kind text, its_queue text, its_types jsonb, its_shards int, earliest boolean)
RETURNS int LANGUAGE plpgsql AS $$
DECLARE
    made int;
    pos pgjobs_position;
BEGIN
    SELECT id INTO made FROM pgjobs_subscription WHERE topic = to_topic AND name = its_name;
    IF made IS NULL THEN
        -- Taken first: whoever commits a note too late to be seen here has published after this snapshot.
        SELECT 0, CASE WHEN earliest THEN 0 ELSE pgjobs_current_epoch() END, pgjobs_snapshot()
        INTO pos.sequence, pos.epoch, pos.since;
        SELECT epoch, since INTO pos.epoch, pos.since
        FROM (SELECT epoch, since FROM pgjobs_declaration WHERE topic = to_topic AND name = its_name
              UNION ALL SELECT pos.epoch, pos.since) starts
        ORDER BY epoch, pgjobs_snapshot_rank(since) LIMIT 1;
        INSERT INTO pgjobs_subscription (topic, name, kind, queue, types, shards, wanted_shards)
        VALUES (to_topic, its_name, its_kind, its_queue, its_types, its_shards, its_shards)
        ON CONFLICT DO NOTHING RETURNING id INTO pos.subscription_id;
        IF FOUND THEN
            FOR shard IN 0 .. its_shards - 1 LOOP
                pos.shard := shard;
                PERFORM pgjobs_append_position(pos);
            END LOOP;
        END IF;
        SELECT id INTO made FROM pgjobs_subscription WHERE topic = to_topic AND name = its_name;
    END IF;
    UPDATE pgjobs_subscription SET kind = its_kind, queue = its_queue, types = its_types, wanted_shards = its_shards
    WHERE id = made AND (kind, queue, types, wanted_shards) IS DISTINCT FROM (its_kind, its_queue, its_types, its_shards);
    RETURN made;
END $$;

-- Before the number of shards changes, each reads as far as the foremost has, and no further.
CREATE OR REPLACE FUNCTION pgjobs_meeting_point(sub pgjobs_subscription, own pgjobs_position) RETURNS pg_snapshot
LANGUAGE sql STABLE AS $$
    SELECT point FROM (
        SELECT coalesce(until, since) FROM pgjobs_positions(sub) WHERE epoch = own.epoch
        UNION ALL SELECT own.since) points (point)
    ORDER BY pgjobs_snapshot_rank(point) DESC LIMIT 1
$$;

-- Changes the number of shards if they have met, so that no key's events overtake each other.
CREATE OR REPLACE FUNCTION pgjobs_reshard(sub pgjobs_subscription) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    pos pgjobs_position;
BEGIN
    IF NOT (SELECT bool_and(pgjobs_lock_shard(sub.id, n, false)) FROM generate_series(0, sub.shards - 1) n) THEN
        RETURN;
    END IF;
    IF (SELECT count(DISTINCT (epoch, since::text)) = 1 AND count(until) = 0 FROM pgjobs_positions(sub)) THEN
        SELECT * INTO pos FROM pgjobs_newest_position(sub.id, 0);
        FOR n IN sub.shards .. sub.wanted_shards - 1 LOOP
            pos.shard := n;
            pos.sequence := coalesce((SELECT sequence FROM pgjobs_newest_position(sub.id, n)), 0);
            PERFORM pgjobs_append_position(pos);
        END LOOP;
        UPDATE pgjobs_subscription SET shards = sub.wanted_shards WHERE id = sub.id;
    END IF;
END $$;

-- Locks every shard that the subscription has, and returns it.
CREATE OR REPLACE FUNCTION pgjobs_lock_subscription(subscription int) RETURNS pgjobs_subscription
LANGUAGE plpgsql AS $$
DECLARE
    sub pgjobs_subscription;
BEGIN
    -- The number of shards cannot change while the first is locked.
    PERFORM pgjobs_lock_shard(subscription, 0, true);
    SELECT * INTO sub FROM pgjobs_subscription WHERE id = subscription;
    PERFORM pgjobs_lock_shard(subscription, n, true) FROM generate_series(1, sub.shards - 1) n;
    RETURN sub;
END $$;

-- Moves each shard back to its first event that is unread or was published at `moment` or later.
-- A batch that is being handled loses its claim.
CREATE OR REPLACE FUNCTION pgjobs_rewind(subscription int, moment timestamptz) RETURNS void
LANGUAGE plpgsql /* pinned plans */ AS $$
DECLARE
    sub pgjobs_subscription := pgjobs_lock_subscription(subscription);
    until pg_snapshot := pgjobs_snapshot();
    this_epoch int := pgjobs_current_epoch();
    wanted bigint := (SELECT min(id) FROM pgjobs_event WHERE topic = sub.topic AND published_at >= moment);
    first pgjobs_event;
    old pgjobs_position;
    pos pgjobs_position;
BEGIN
    FOR old IN SELECT * FROM pgjobs_positions(sub) WHERE wanted IS NOT NULL LOOP
        SELECT * INTO first FROM pgjobs_event
        WHERE id = (SELECT least(wanted, min(id + 0)) FROM pgjobs_unread(sub, old));
        pos := NULL;
        SELECT old.subscription_id, old.shard, old.sequence, first.epoch, '1:1:', first.id - 1,
               CASE WHEN first.epoch < this_epoch THEN pgjobs_end_of_time() ELSE until END,
               max(id), max(id) - first.id + 1, max(bytes)
        INTO pos.subscription_id, pos.shard, pos.sequence, pos.epoch, pos.since, pos.after_id,
             pos.until, pos.last_id, pos.events, pos.largest
        FROM pgjobs_event WHERE id >= first.id AND topic = sub.topic AND epoch = first.epoch;
        PERFORM pgjobs_append_position(pos);
    END LOOP;
END $$;

-- Forgets a subscription, which lets its unread events expire. False if there is none.
CREATE OR REPLACE FUNCTION pgjobs_unsubscribe(topic text, subscription text) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    of_topic text := btrim(topic);
    its_name text := btrim(subscription);
    gone int := (SELECT id FROM pgjobs_subscription sub WHERE sub.topic = of_topic AND name = its_name);
BEGIN
    PERFORM pgjobs_lock_subscription(gone) WHERE gone IS NOT NULL;
    DELETE FROM pgjobs_subscription WHERE id = gone;
    DELETE FROM pgjobs_position WHERE subscription_id = gone;
    -- Code that still has the subscription must not find its digest, so that it declares it anew.
    UPDATE pgjobs_declaration note SET digest = '' WHERE note.topic = of_topic;
    DELETE FROM pgjobs_declaration note WHERE note.topic = of_topic AND name = its_name;
    RETURN FOUND OR gone IS NOT NULL;
END $$;

-- One row for each subscription. Each shard's count stops at `most`.
CREATE OR REPLACE FUNCTION pgjobs_lag(only_id int, most int)
RETURNS TABLE (id int, topic text, name text, kind text, queue text, shards int, types text[], unread bigint,
               oldest_unread_at timestamptz, lag_seconds float8, moved_at timestamptz, error text)
LANGUAGE sql STABLE /* pinned plans */ AS $$
    SELECT (sub).id, (sub).topic, (sub).name, (sub).kind, (sub).queue, (sub).shards::int,
           (SELECT array_agg(type) FROM jsonb_array_elements_text((sub).types) type),
           sum(behind.unread)::bigint, min(behind.oldest),
           greatest(date_part('epoch', clock_timestamp() - min(behind.oldest)), 0),
           max((pos).created_at), coalesce(max((pos).error), '')
    FROM pgjobs_readers(), LATERAL (
        SELECT count(*) AS unread, min(published_at) AS oldest
        FROM (SELECT published_at FROM pgjobs_unread(sub, pos) LIMIT most) counted) behind
    WHERE only_id IS NULL OR (sub).id = only_id
    GROUP BY 1, 2, 3, 4, 5, 6, 7 ORDER BY 2, 3
$$;
