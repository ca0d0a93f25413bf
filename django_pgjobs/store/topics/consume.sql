-- A batch is claimed in a transaction of its own, which leaves a trace if the handler kills its process.
-- Then it is read, handled and acknowledged in one transaction, which holds the lock of the claim's token.
-- A worker ends the first and begins the second in one query, so that no pooler or busy thread comes between.
-- Each step appends a position under the shard's lock, and only if the claim is still the newest.

CREATE OR REPLACE FUNCTION pgjobs_lock_shard(subscription int, shard int, wait boolean) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    IF wait THEN
        PERFORM pg_advisory_xact_lock(1886000000 + shard, subscription);
    END IF;
    RETURN wait OR pg_try_advisory_xact_lock(1886000000 + shard, subscription);
END $$;

CREATE OR REPLACE FUNCTION pgjobs_append_position(pos pgjobs_position) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    pos.sequence := pos.sequence + 1;
    pos.created_at := clock_timestamp();
    INSERT INTO pgjobs_position VALUES (pos.*);
END $$;

-- Seconds until the shard can be claimed, or until it is worth asking again.
CREATE OR REPLACE FUNCTION pgjobs_held_for(pos pgjobs_position) RETURNS float8
LANGUAGE plpgsql AS $$
BEGIN
    IF pos.held_until > clock_timestamp() THEN
        RETURN date_part('epoch', pos.held_until - clock_timestamp());
    ELSIF pos.worker IS NULL OR pg_try_advisory_xact_lock_shared(pos.token) THEN
        RETURN 0;
    ELSIF NOT EXISTS (SELECT FROM pgjobs_worker WHERE id = pos.worker) THEN
        -- Frozen or cut off, and given up for dead. Its transaction can no longer commit, but holds locks.
        BEGIN
            PERFORM pg_terminate_backend(pid) FROM pg_locks
            WHERE locktype = 'advisory' AND objsubid = 1 AND granted AND mode = 'ExclusiveLock'
              AND (classid::bigint << 32 | objid::bigint) = pos.token;
        EXCEPTION WHEN insufficient_privilege THEN
        END;
        RETURN 0;
    END IF;
    RETURN 1;
END $$;

-- The shards that have something to do, now or after `wait`. A subscription that is gone has the shard -1.
CREATE OR REPLACE FUNCTION pgjobs_ready_shards(subscriptions int[])
RETURNS TABLE (subscription int, shard int, wait float8, failing boolean, suspect boolean)
LANGUAGE plpgsql /* pinned plans */ AS $$
DECLARE
    this_epoch int := pgjobs_current_epoch();
    this_snapshot pg_snapshot := pgjobs_snapshot();
BEGIN
    RETURN QUERY
    SELECT asked, coalesce(pos.shard, -1), pgjobs_held_for(pos), pos.error IS NOT NULL OR pos.cap IS NOT NULL,
           (pos.token IS NULL AND pos.losses > 0 AND pos.cap = 1) IS TRUE
    FROM unnest(subscriptions) asked
    LEFT JOIN pgjobs_subscription sub ON sub.id = asked
    LEFT JOIN LATERAL pgjobs_positions(sub) pos ON true
    WHERE CASE
        WHEN sub.id IS NULL THEN true
        WHEN EXISTS (SELECT FROM pgjobs_queue WHERE name = sub.queue) THEN false
        WHEN pos.until IS NOT NULL OR pos.epoch < this_epoch OR sub.shards <> sub.wanted_shards THEN true
        -- Events for other shards, or of other types, are passed over together: after 50 of them, or a second.
        ELSE EXISTS (
            SELECT FROM (SELECT pgjobs_wants(sub, pos, event) AS wanted, published_at, row_number() OVER () AS seen
                         FROM pgjobs_events_between(sub.topic, pos.epoch, pos.since, this_snapshot) event) news
            WHERE wanted OR seen >= 50 OR published_at < statement_timestamp() - interval '1 second') END;
END $$;

-- Claims a shard's next batch with the token `claim`. No row if there is none, or someone else has it.
-- A worker gives its own `types`, since another may be running other code.
CREATE OR REPLACE FUNCTION pgjobs_claim_batch(
    subscription int, shard int, claim bigint, types jsonb, worker bigint, lease interval)
RETURNS TABLE (abandoned boolean, last_id bigint, failures int, losses int, cap int, cap_until bigint, deaths int)
LANGUAGE plpgsql /* pinned plans */ AS $$
DECLARE
    sub pgjobs_subscription;
    pos pgjobs_position;
    this_epoch int := pgjobs_current_epoch();
    until pg_snapshot;
    moved boolean := false;
BEGIN
    IF NOT pgjobs_lock_shard(subscription, shard, false) THEN
        RETURN;
    END IF;
    SELECT * INTO sub FROM pgjobs_subscription WHERE id = subscription AND shard < shards;
    SELECT * INTO pos FROM pgjobs_newest_position(sub.id, shard);
    IF NOT FOUND OR pgjobs_held_for(pos) > 0 THEN
        RETURN;
    END IF;
    IF EXISTS (SELECT FROM pgjobs_worker WHERE id = pos.worker) THEN
        -- The handler's transaction has ended, but its process may live, and be about to say why.
        SELECT NULL, clock_timestamp() + interval '2 seconds' INTO pos.worker, pos.held_until;
        PERFORM pgjobs_append_position(pos);
        RETURN;
    END IF;
    sub.types := types;

    WHILE pos.until IS NULL LOOP
        until := CASE WHEN pos.epoch < this_epoch THEN pgjobs_end_of_time()
                      WHEN sub.shards = sub.wanted_shards THEN pgjobs_snapshot()
                      ELSE pgjobs_meeting_point(sub, pos) END;
        pos := pgjobs_open_window(sub, pos, until);
        EXIT WHEN pos.last_id IS NOT NULL;
        moved := moved OR pos.events > 0 OR pos.epoch < this_epoch
            OR (sub.shards <> sub.wanted_shards AND until::text <> pos.since::text);
        pos := pgjobs_close_window(pos);
        IF until::text <> pgjobs_end_of_time()::text THEN
            IF moved THEN
                PERFORM pgjobs_append_position(pos);
            END IF;
            IF sub.shards <> sub.wanted_shards THEN
                PERFORM pgjobs_reshard(sub);
            END IF;
            RETURN;
        END IF;
    END LOOP;

    abandoned := pos.token IS NOT NULL;
    SELECT claim, worker, clock_timestamp() + lease INTO pos.token, pos.worker, pos.held_until;
    PERFORM pgjobs_append_position(pos);
    SELECT pos.last_id, coalesce(pos.failures, 0), coalesce(pos.losses, 0), pos.cap, pos.cap_until, coalesce(pos.deaths, 0)
    INTO last_id, failures, losses, cap, cap_until, deaths;
    RETURN NEXT;
END $$;

-- A batch as JSON arrays, a column each, which is the fastest form to build and to decode.
CREATE OR REPLACE FUNCTION pgjobs_pack(
    sub pgjobs_subscription, pos pgjobs_position, most int,
    OUT reach bigint, OUT ids text, OUT types text, OUT keys text, OUT times text, OUT payloads text)
LANGUAGE plpgsql AS $$
BEGIN
    most := pgjobs_batch_size(sub, pos, most);
    SELECT coalesce(max(id), pos.last_id), to_json(array_agg(id)), to_json(array_agg(type)),
           to_json(array_agg(key)), to_json(array_agg(published_at)), '[' || string_agg(payload::text, ',') || ']'
    INTO reach, ids, types, keys, times, payloads FROM pgjobs_page(sub, pos, most);
    -- Rolling back frees the partitions' locks. Handlers that overlap would otherwise keep retention out for ever.
    RAISE SQLSTATE 'PJ001';
EXCEPTION WHEN SQLSTATE 'PJ001' THEN
END $$;

-- No row if the claim has been lost.
CREATE OR REPLACE FUNCTION pgjobs_read_batch(subscription int, shard int, claim bigint, wanted jsonb, most int)
RETURNS TABLE (reach bigint, ids text, types text, keys text, times text, payloads text)
LANGUAGE plpgsql /* pinned plans */ AS $$
DECLARE
    sub pgjobs_subscription;
    pos pgjobs_position;
BEGIN
    PERFORM pg_advisory_xact_lock(claim);
    SELECT * INTO pos FROM pgjobs_newest_position(subscription, shard) WHERE token = claim;
    IF FOUND THEN
        SELECT * INTO sub FROM pgjobs_subscription WHERE id = subscription;
        sub.types := wanted;
        RETURN QUERY SELECT * FROM pgjobs_pack(sub, pos, most);
    END IF;
END $$;

-- The shards that have unread events, counting those of the caller's own transaction.
CREATE OR REPLACE FUNCTION pgjobs_shards_with_news(subscriptions int[]) RETURNS TABLE (subscription int, shard int)
LANGUAGE plpgsql STABLE /* pinned plans */ AS $$
BEGIN
    RETURN QUERY SELECT sub.id, pos.shard::int FROM pgjobs_subscription sub, pgjobs_positions(sub) pos
    WHERE sub.id = ANY (subscriptions) AND EXISTS (SELECT FROM pgjobs_unread(sub, pos)) ORDER BY 1, 2;
END $$;

-- Reads the next of the events that the caller's own transaction has published, and marks them as read.
CREATE OR REPLACE FUNCTION pgjobs_take_own_batch(subscription int, shard int, most int)
RETURNS TABLE (reach bigint, ids text, types text, keys text, times text, payloads text)
LANGUAGE plpgsql /* pinned plans */ AS $$
DECLARE
    own bigint := pg_current_xact_id_if_assigned()::text;
    sub pgjobs_subscription;
    pos pgjobs_position;
    narrowed pgjobs_position;
BEGIN
    IF own IS NULL OR NOT pgjobs_lock_shard(subscription, shard, false) THEN
        RETURN;
    END IF;
    SELECT * INTO sub FROM pgjobs_subscription WHERE id = subscription;
    SELECT * INTO pos FROM pgjobs_newest_position(subscription, shard);
    narrowed := pos;
    narrowed.epoch := pgjobs_current_epoch();
    narrowed.since := format('%1$s:%1$s:', own);
    narrowed := pgjobs_open_window(sub, narrowed, format('%1$s:%1$s:', own + 1)::pg_snapshot);
    IF narrowed.last_id IS NOT NULL AND pos.token IS NULL THEN
        SELECT * INTO reach, ids, types, keys, times, payloads FROM pgjobs_pack(sub, narrowed, most);
        SELECT own::text, reach INTO pos.early_txid, pos.early_id;
        PERFORM pgjobs_append_position(pos);
        RETURN NEXT;
    END IF;
END $$;

-- The position that follows a claim, with the shard locked. NULL if the claim has been lost.
CREATE OR REPLACE FUNCTION pgjobs_end_claim(subscription int, shard int, claim bigint) RETURNS pgjobs_position
LANGUAGE plpgsql AS $$
DECLARE
    pos pgjobs_position;
BEGIN
    PERFORM pgjobs_lock_shard(subscription, shard, true);
    SELECT * INTO pos FROM pgjobs_newest_position(subscription, shard) WHERE token = claim;
    SELECT NULL, NULL, NULL, NULL, NULL, NULL
    INTO pos.token, pos.worker, pos.held_until, pos.failures, pos.losses, pos.error;
    RETURN pos;
END $$;

-- Moves the shard past the events up to `reach`, which were handled or have `died`. False if the claim has been lost.
CREATE OR REPLACE FUNCTION pgjobs_ack_batch(
    subscription int, shard int, claim bigint, reach bigint, died boolean DEFAULT false)
RETURNS boolean LANGUAGE plpgsql /* pinned plans */ AS $$
DECLARE
    pos pgjobs_position := pgjobs_end_claim(subscription, shard, claim);
BEGIN
    IF pos IS NULL THEN
        RETURN false;
    END IF;
    pos.after_id := reach;
    pos.deaths := CASE WHEN died THEN coalesce(pos.deaths, 0) + 1 END;
    IF died AND reach < pos.last_id THEN
        -- The search goes on for one more batch, which is tried whole, and cut at once if it fails too.
        SELECT 2147483647, reach + 1 INTO pos.cap, pos.cap_until;
    ELSIF reach >= pos.cap_until THEN
        SELECT NULL, NULL INTO pos.cap, pos.cap_until;
    END IF;
    PERFORM pgjobs_append_position(CASE WHEN reach >= pos.last_id THEN pgjobs_close_window(pos) ELSE pos END);
    RETURN true;
END $$;

-- Gives a batch back, to be claimed again after `delay` seconds.
CREATE OR REPLACE FUNCTION pgjobs_return_batch(subscription int, shard int, claim bigint, delay float8, trouble json)
RETURNS boolean LANGUAGE plpgsql /* pinned plans */ AS $$
DECLARE
    pos pgjobs_position := pgjobs_end_claim(subscription, shard, claim);
BEGIN
    IF pos IS NULL THEN
        RETURN false;
    END IF;
    pos.held_until := clock_timestamp() + delay * interval '1 second';
    PERFORM pgjobs_append_position(json_populate_record(pos, trouble));
    RETURN true;
END $$;

-- Moves the shard past one bad event, which becomes a dead job. Returns its id; NULL if the claim has been lost.
CREATE OR REPLACE FUNCTION pgjobs_bury_event(
    subscription int, shard int, claim bigint, event_id bigint, run jsonb, tries int, error jsonb)
RETURNS bigint LANGUAGE plpgsql /* pinned plans */ AS $$
DECLARE
    job bigint;
BEGIN
    IF NOT pgjobs_ack_batch(subscription, shard, claim, event_id, died => true) THEN
        RETURN NULL;
    END IF;
    INSERT INTO pgjobs_job (name, queue, priority, options, kwargs, attempts, started_at,
        errors, error_type, error_message)
    SELECT run ->> 'name', run ->> 'queue', (run -> 'priority')::smallint, run -> 'options',
        json_build_object('id', id, 'type', type, 'key', key, 'payload', payload, 'published_at', published_at),
        tries, statement_timestamp(),
        jsonb_build_array(error || jsonb_build_object('attempt', tries, 'at', statement_timestamp())),
        error ->> 'type', left(error ->> 'message', 500)
    FROM pgjobs_event WHERE id = event_id
    RETURNING id INTO STRICT job;
    PERFORM pgjobs_bury(ARRAY[job]);
    RETURN job;
END $$;
