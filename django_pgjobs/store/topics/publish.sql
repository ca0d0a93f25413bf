-- Every way into the event log ends in `pgjobs_insert_events`.

-- The number of this stay in this cluster. A restore changes the cluster's identifier, the table's, or both.
CREATE OR REPLACE FUNCTION pgjobs_current_epoch() RETURNS int
LANGUAGE plpgsql AS $$
DECLARE
    here text := (pg_control_system()).system_identifier || ' ' || to_regclass('pgjobs_epoch')::oid;
    newest pgjobs_epoch;
BEGIN
    SELECT * INTO newest FROM pgjobs_epoch ORDER BY number DESC LIMIT 1;
    IF newest.home IS DISTINCT FROM here THEN
        INSERT INTO pgjobs_epoch (number, home) VALUES (coalesce(newest.number, 0) + 1, here) RETURNING * INTO newest;
    END IF;
    RETURN newest.number;
END $$;

-- The current snapshot as others would see it. PostgreSQL's leaves out that the caller is still in progress.
CREATE OR REPLACE FUNCTION pgjobs_snapshot() RETURNS pg_snapshot
LANGUAGE plpgsql AS $$
DECLARE
    taken pg_snapshot := pg_current_snapshot();
    own xid8 := pg_current_xact_id_if_assigned();
BEGIN
    IF own IS NULL OR own >= pg_snapshot_xmax(taken) THEN
        RETURN taken;
    END IF;
    RETURN (SELECT concat_ws(':', least(own, pg_snapshot_xmin(taken)), pg_snapshot_xmax(taken),
                             string_agg(x::text, ',' ORDER BY x))
            FROM (SELECT pg_snapshot_xip(taken) UNION SELECT own) running (x));
END $$;

-- Notes where subscriptions start, unless that is done. `starts` maps each name to whether it wants the earliest events.
CREATE OR REPLACE FUNCTION pgjobs_declare(topic text, digest text, starts jsonb) RETURNS void
LANGUAGE sql AS $$
    INSERT INTO pgjobs_declaration (topic, digest, name, epoch, since)
    SELECT topic, digest, key, CASE WHEN value::boolean THEN 0 ELSE current.epoch END, current.since
    FROM jsonb_each(starts), (SELECT pgjobs_current_epoch() AS epoch, pgjobs_snapshot() AS since OFFSET 0) current
    WHERE NOT EXISTS (SELECT FROM pgjobs_declaration note
                      WHERE note.topic = pgjobs_declare.topic AND note.digest = pgjobs_declare.digest)
$$;

-- Takes payloads one to a line, with one key for all or `keys` for each. Returns their ids, which ascend;
-- or NULL, having done nothing, if the subscriptions that `declared` stands for must be declared first.
CREATE OR REPLACE FUNCTION pgjobs_insert_events(
    to_topic text, of_type text, one_key text, keys json, payloads text, declared text)
RETURNS int8multirange LANGUAGE plpgsql /* pinned plans */ AS $$
DECLARE
    this_epoch int;
    ring_slot smallint;
    low bigint := (SELECT last_value + is_called::int FROM pgjobs_event_id_seq);
    high bigint;
    inserted int;
BEGIN
    IF declared IS NOT NULL
        AND NOT EXISTS (SELECT FROM pgjobs_declaration WHERE topic = to_topic AND digest = declared) THEN
        RETURN NULL;
    END IF;
    this_epoch := pgjobs_current_epoch();
    ring_slot := pgjobs_slot('pgjobs_event');
    INSERT INTO pgjobs_event (topic, type, key, epoch, slot, bytes, payload)
    SELECT to_topic, of_type, coalesce(own_key, one_key), this_epoch, ring_slot, octet_length(line), line::json
    FROM ROWS FROM (string_to_table(payloads, E'\n'), json_array_elements_text(keys)) given (line, own_key);
    GET DIAGNOSTICS inserted = ROW_COUNT;
    high := currval('pgjobs_event_id_seq') + 1;
    PERFORM pgjobs_wake_workers();
    -- RETURNING would slow the insert by a tenth. The ids are one run unless others drew some meanwhile.
    IF inserted IN (1, high - low) THEN
        RETURN int8multirange(int8range(high - inserted, high));
    END IF;
    RETURN (SELECT range_agg(int8range(id, id + 1)) FROM pgjobs_event
            WHERE id >= low AND id < high AND slot = ring_slot AND txid = pg_current_xact_id());
END $$;
