-- The public way in for programs in other languages. `pgjobs_unsubscribe` is public too.

CREATE OR REPLACE FUNCTION pgjobs_refuse(caller text, problem text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF problem IS NOT NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = caller || ': ' || problem;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION pgjobs_is_name(given text, longest int) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT (length(btrim(given)) BETWEEN 1 AND longest AND given !~ '[[:cntrl:]]') IS TRUE
$$;

-- `payload` may be text, json or jsonb.
CREATE OR REPLACE FUNCTION pgjobs_publish(
    topic text, payload anycompatible, type text DEFAULT '', key text DEFAULT NULL)
RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pgjobs_refuse('pgjobs_publish', CASE
        WHEN NOT pgjobs_is_name(topic, 80) THEN 'topic must be 1 to 80 printable characters'
        WHEN btrim(type) <> '' AND NOT pgjobs_is_name(type, 200) THEN 'type must be up to 200 printable characters'
        WHEN length(key) > 1000 THEN 'key must be up to 1000 characters'
        WHEN payload IS NULL THEN 'payload must be JSON, not NULL'
        WHEN octet_length(payload::text) > 16777216 THEN 'payload is past the limit of 16 MiB'
        WHEN payload::text::jsonb @? 'strict $.**{102}' THEN 'payload is nested more than 100 deep'
    END);
    RETURN lower(pgjobs_insert_events(
        btrim(topic), coalesce(btrim(type), ''), key, NULL, replace(payload::text, E'\n', ' '), NULL));
END $$;

CREATE OR REPLACE FUNCTION pgjobs_subscribe(
    topic text, subscription text, types text[] DEFAULT NULL, start text DEFAULT 'latest', shards int DEFAULT 1)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    of_topic text := btrim(topic);
BEGIN
    start := lower(btrim(start));
    PERFORM pgjobs_refuse('pgjobs_subscribe', CASE
        WHEN NOT pgjobs_is_name(topic, 80) THEN 'topic must be 1 to 80 printable characters'
        WHEN NOT pgjobs_is_name(subscription, 110) THEN 'subscription must be 1 to 110 printable characters'
        WHEN cardinality(types) = 0 OR num_nulls(VARIADIC types) > 0
            THEN 'types must name at least one type, or be NULL for all'
        WHEN (start IN ('latest', 'earliest')) IS NOT TRUE THEN 'start must be ''latest'' or ''earliest'''
        WHEN (shards BETWEEN 1 AND 256) IS NOT TRUE THEN 'shards must be from 1 to 256'
        WHEN EXISTS (SELECT FROM pgjobs_subscription_names() known
                     WHERE known.topic = of_topic AND name = btrim(subscription) AND kind <> 'sql')
            THEN format('the subscription %L is declared in Python; choose another name', subscription)
    END);
    PERFORM pgjobs_register(
        of_topic, btrim(subscription), 'sql', '', (SELECT jsonb_agg(btrim(type)) FROM unnest(types) type),
        shards, start = 'earliest');
END $$;

-- Returns the next batch of the shard that has waited longest, and keeps others from it for `lease`.
CREATE OR REPLACE FUNCTION pgjobs_receive(
    topic text, subscription text, max_events int DEFAULT 1000, lease interval DEFAULT '1 minute')
RETURNS TABLE (receipt text, id bigint, type text, key text, payload json, published_at timestamptz)
LANGUAGE plpgsql /* pinned plans */ AS $$
DECLARE
    of_topic text := btrim(topic);
    sub pgjobs_subscription;
    pos pgjobs_position;
    free int;
    claim bigint;
BEGIN
    SELECT * INTO sub FROM pgjobs_subscription known WHERE known.topic = of_topic AND name = btrim(subscription);
    PERFORM pgjobs_refuse('pgjobs_receive', CASE
        WHEN sub.id IS NULL
            THEN format('the topic %L has no subscription %L; call pgjobs_subscribe first', topic, subscription)
        WHEN sub.kind <> 'sql' THEN format('the subscription %L belongs to runworker', subscription)
        WHEN (max_events BETWEEN 1 AND 100000) IS NOT TRUE THEN 'max_events must be from 1 to 100000'
        WHEN (lease BETWEEN '0' AND '7 days') IS NOT TRUE THEN 'lease must be from 0 to 7 days'
    END);
    FOR free IN
        SELECT ready.shard FROM pgjobs_ready_shards(ARRAY[sub.id]) ready, pgjobs_newest_position(sub.id, ready.shard)
        WHERE wait = 0 ORDER BY created_at
    LOOP
        claim := abs(hashtextextended(gen_random_uuid()::text, 0) / 2);
        PERFORM FROM pgjobs_claim_batch(sub.id, free, claim, sub.types, NULL, lease);
        CONTINUE WHEN NOT FOUND;
        SELECT * INTO pos FROM pgjobs_newest_position(sub.id, free);
        SELECT shards INTO sub.shards FROM pgjobs_subscription known WHERE known.id = sub.id;
        max_events := pgjobs_batch_size(sub, pos, max_events);
        RETURN QUERY
        SELECT concat_ws(':', sub.id, free, claim, max(event.id) OVER ()), event.id,
               event.type COLLATE "default", event.key COLLATE "default", event.payload, event.published_at
        FROM pgjobs_page(sub, pos, max_events) event;
        EXIT WHEN FOUND;
        PERFORM pgjobs_ack_batch(sub.id, free, claim, pos.last_id);
    END LOOP;
END $$;

-- Moves the subscription past a batch. It raises if another receiver has been given the batch since,
-- so that the caller's own writes roll back.
CREATE OR REPLACE FUNCTION pgjobs_ack(receipt text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    parts text[] := regexp_match(btrim(receipt), '^(\d{1,9}):(\d{1,3}):(\d{1,19}):(\d{1,18})$');
BEGIN
    PERFORM pgjobs_refuse('pgjobs_ack', 'receipt must be one that pgjobs_receive returned') WHERE parts IS NULL;
    IF NOT pgjobs_ack_batch(parts[1]::int, parts[2]::int, parts[3]::bigint, parts[4]::bigint) THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE =
            'pgjobs_ack: the receipt is out of date: its batch was acknowledged, received again or rewound';
    END IF;
END $$;
