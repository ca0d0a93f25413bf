-- What `maintenance/` needs done in one statement, so that a worker which freezes or dies holds no lock.

-- `reports` end the turns that `taker` holds, or prolong them. Then it takes each of `services` that is due,
-- and makes it due again after its `every` seconds: a turn with nothing to report needs no second write.
CREATE OR REPLACE FUNCTION pgjobs_take_turns(taker bigint, services jsonb, reports jsonb) RETURNS text
LANGUAGE plpgsql /* pinned plans */ AS $$
DECLARE
    moment timestamptz;
    service record;
    newest pgjobs_service;
    next pgjobs_service;
    report jsonb;
    soonest timestamptz;
    taken jsonb := '[]';
BEGIN
    -- Turns that a crash forgets are simply taken again.
    PERFORM set_config('synchronous_commit', 'off', true), pg_advisory_xact_lock(1885825635, 2);
    moment := clock_timestamp();
    FOR service IN SELECT * FROM jsonb_to_recordset(services) AS (name text, every float8) LOOP
        SELECT * INTO newest FROM pgjobs_service WHERE name = service.name ORDER BY generation DESC LIMIT 1;
        next := newest;
        report := reports -> service.name;
        IF report IS NOT NULL AND newest.holder = taker THEN
            next.due_at := moment + (report -> 'rest')::float8 * interval '1 second';
            next.state := coalesce(report -> 'state', newest.state);
            next.error := coalesce(report ->> 'error', newest.error);
        -- No rest lasts an hour, so a time beyond that comes from a clock that has since been put back.
        ELSIF report IS NULL AND (newest.due_at - moment BETWEEN '1 microsecond' AND '1 hour') IS NOT TRUE THEN
            next.holder := taker;
            next.due_at := moment + service.every * interval '1 second';
            taken := taken || jsonb_strip_nulls(
                jsonb_build_object('name', service.name, 'state', newest.state, 'error', newest.error));
        END IF;
        IF next IS DISTINCT FROM newest THEN
            DELETE FROM pgjobs_service WHERE name = service.name AND generation = newest.generation;
            INSERT INTO pgjobs_service (name, generation, holder, due_at, state, error)
            VALUES (service.name, coalesce(newest.generation, 0) + 1, taker, next.due_at,
                    coalesce(next.state, '{}'), coalesce(next.error, ''));
        END IF;
        soonest := least(soonest, next.due_at);
    END LOOP;
    RETURN json_build_object('taken', taken, 'wait', coalesce(date_part('epoch', soonest - moment), 0));
END $$;

-- Empties one partition of a ring, unless the query `needed` finds a reason to keep it.
-- Returns 'kept', 'busy' if someone is using it, 'emptied', or 'emptying' if it must be called again.
CREATE OR REPLACE FUNCTION pgjobs_empty_partition(part regclass, needed text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    keep boolean;
    deleted int;
BEGIN
    IF pg_relation_size(part) = 0 THEN
        RETURN 'kept';
    END IF;
    EXECUTE needed INTO keep;
    IF keep THEN
        RETURN 'kept';
    ELSIF NOT has_table_privilege(part, 'TRUNCATE') THEN
        -- Asked again in the statement that deletes, which so sees the same rows.
        EXECUTE format('DELETE FROM %1$s WHERE ctid = ANY (ARRAY(SELECT ctid FROM %1$s LIMIT 10000))'
                       ' AND (%2$s) IS NOT TRUE', part, needed);
        GET DIAGNOSTICS deleted = ROW_COUNT;
        RETURN CASE WHEN deleted > 0 THEN 'emptying' ELSE 'kept' END;
    END IF;
    -- Never waits, since everyone else would queue behind it.
    EXECUTE format('LOCK TABLE %s NOWAIT', part);
    -- A writer may have committed in between.
    EXECUTE needed INTO keep;
    IF keep THEN
        RETURN 'kept';
    END IF;
    EXECUTE format('TRUNCATE %s', part);
    RETURN 'emptied';
EXCEPTION WHEN lock_not_available THEN
    RETURN 'busy';
END $$;

-- Moves the unclaimed jobs on these pages to wherever there is room, and returns the highest page they went to.
-- An update keeps a row on its page while that has room, so they are updated until it has none.
-- To delete and insert them would be quicker, but whoever was waiting for one would find it gone.
CREATE OR REPLACE FUNCTION pgjobs_vacate(pages bigint[]) RETURNS bigint
LANGUAGE plpgsql /* pinned plans */ AS $$
DECLARE
    addresses tid[] := ARRAY(
        SELECT job.ctid FROM unnest(pages) page, LATERAL (
            SELECT ctid FROM pgjobs_job
            WHERE ctid >= format('(%s,0)', page)::tid AND ctid < format('(%s,0)', page + 1)::tid AND claim IS NULL
            FOR NO KEY UPDATE SKIP LOCKED) job);
    highest bigint := 0;
BEGIN
    FOR round IN 1 .. 300 LOOP
        EXIT WHEN addresses IS NULL;
        WITH moved AS (
            UPDATE pgjobs_job SET attempts = attempts WHERE ctid = ANY (addresses)
            RETURNING ctid AS address, (ctid::text::point)[0]::bigint AS page)
        SELECT array_agg(address) FILTER (WHERE page = ANY (pages)),
               greatest(highest, max(page) FILTER (WHERE page <> ALL (pages)))
        INTO addresses, highest FROM moved;
    END LOOP;
    RETURN highest;
END $$;
