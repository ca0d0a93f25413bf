-- Housekeeping for rules. Each function takes a page after `after`, and returns where to go on from, or
-- NULL at the end.

-- Makes up for wake-ups that were lost: a worker died between two statements, a woken job sits in a paused
-- queue, someone had locked or edited a row.
CREATE OR REPLACE FUNCTION pgjobs_sweep(after text, most int) RETURNS text
LANGUAGE plpgsql /* pinned plans */ AS $$
DECLARE
    reasons text[];
    reason text;
BEGIN
    -- Listed before any key is locked, since this may have dead rows to walk over.
    reasons := ARRAY(
        WITH RECURSIVE page (waiting_for) AS (
            SELECT after COLLATE "C"
            UNION ALL
            SELECT (SELECT job.waiting_for FROM pgjobs_job job
                    WHERE job.waiting_for > page.waiting_for ORDER BY 1 LIMIT 1)
            FROM page WHERE page.waiting_for IS NOT NULL)
        SELECT waiting_for FROM page WHERE waiting_for > after LIMIT most);
    FOREACH reason IN ARRAY reasons LOOP
        IF reason !~ '^job:\d{1,18}$' THEN
            -- Only a key that looks wrong is locked, and it is never waited for.
            CONTINUE WHEN NOT pgjobs_seems_stuck(reason);
            PERFORM FROM pgjobs_rule_key WHERE key = reason FOR UPDATE SKIP LOCKED;
            IF FOUND OR NOT EXISTS (SELECT FROM pgjobs_rule_key WHERE key = reason) THEN
                PERFORM pgjobs_repair_key(reason);
            END IF;
        ELSIF NOT pgjobs_is_open(substr(reason, 5)::bigint) THEN
            PERFORM pgjobs_unpark(ARRAY(SELECT id FROM pgjobs_job WHERE waiting_for = reason));
        END IF;
    END LOOP;
    RETURN reasons[most];
END $$;

-- For a key that jobs wait for: whether it has room that is promised to none of them.
CREATE OR REPLACE FUNCTION pgjobs_seems_stuck(key_name text) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    state jsonb := pgjobs_fresh_state(key_name);
    reserved int := pgjobs_size(state -> 'woken');
    head bigint := state #>> '{line, first}';
BEGIN
    IF state ->> 'kind' = 'ordered' THEN
        RETURN pgjobs_room(state) > 0
            AND (head IS NULL OR (SELECT waiting_for = key_name FROM pgjobs_job WHERE id = head)) IS TRUE;
    END IF;
    RETURN NOT state ? 'limit' OR pgjobs_room(state) > reserved OR (state ->> 'kind' = 'rate' AND reserved = 0);
END $$;

CREATE OR REPLACE FUNCTION pgjobs_repair_key(key_name text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    state jsonb := pgjobs_fresh_state(key_name);
    job record;
BEGIN
    -- Someone has deleted the key's state or its tickets.
    IF NOT state ? 'limit' OR state #> '{line, first}' = 'null' THEN
        PERFORM pgjobs_unpark(ARRAY(SELECT id FROM pgjobs_job WHERE waiting_for = key_name));
        RETURN;
    END IF;
    -- A row that was edited may lie before the front, and so be left when the front has run out.
    FOR job IN
        SELECT priority, run_at, id FROM pgjobs_job WHERE waiting_for = key_name AND NOT pgjobs_may_have_waiters(state)
        ORDER BY priority, run_at, id LIMIT 1
    LOOP
        state := pgjobs_note_waiting(state, job.priority, ARRAY[pgjobs_micros(job.run_at), job.id], job.id);
    END LOOP;
    PERFORM pgjobs_wake_and_save(ARRAY[key_name], ARRAY[state]);
END $$;

-- Deletes the keys that have not been used for `idle` and no longer limit anything.
CREATE OR REPLACE FUNCTION pgjobs_forget_keys(after text, most int, idle interval) RETURNS text
LANGUAGE plpgsql /* pinned plans */ AS $$
DECLARE
    names text[] := ARRAY(SELECT key FROM pgjobs_rule_key WHERE key > after ORDER BY key LIMIT most);
    unused text[] := ARRAY(SELECT key_name FROM unnest(names) key_name WHERE pgjobs_is_unused(key_name, idle));
    key_name text;
BEGIN
    FOR key_name IN SELECT key FROM pgjobs_rule_key WHERE key = ANY (unused) FOR UPDATE SKIP LOCKED LOOP
        CONTINUE WHEN NOT pgjobs_is_unused(key_name, idle);
        DELETE FROM pgjobs_ticket WHERE key = key_name AND NOT pgjobs_is_open(job_id);
        DELETE FROM pgjobs_rule_state WHERE ctid = (SELECT address FROM pgjobs_newest_state(key_name));
        DELETE FROM pgjobs_rule_key WHERE key = key_name;
    END LOOP;
    RETURN names[most];
END $$;

CREATE OR REPLACE FUNCTION pgjobs_is_unused(key_name text, idle interval) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    moment bigint := pgjobs_micros(clock_timestamp());
    newest record;
    state jsonb;
BEGIN
    SELECT * INTO newest FROM pgjobs_newest_state(key_name);
    IF newest.generation > pgjobs_micros(clock_timestamp() - idle) OR (newest.state -> 'until')::bigint > moment THEN
        RETURN false;
    END IF;
    state := pgjobs_fresh_state(key_name);
    RETURN (state ?| '{running, starts}' OR state #>> '{line, first}' IS NOT NULL
        OR EXISTS (SELECT FROM pgjobs_job WHERE id = (state -> 'job')::bigint)
        OR EXISTS (SELECT FROM pgjobs_job WHERE waiting_for = key_name)) IS NOT TRUE;
END $$;

-- Does what a locked row kept an ending from doing: deletes the dependencies of children that are gone,
-- and wakes children, to be cancelled, that wait for one parent although another has failed.
CREATE OR REPLACE FUNCTION pgjobs_sweep_dependencies(after bigint, most int) RETURNS bigint
LANGUAGE plpgsql /* pinned plans */ AS $$
BEGIN
    FOR step IN 1 .. most LOOP
        SELECT child_id INTO after FROM pgjobs_dependency WHERE child_id > after ORDER BY child_id LIMIT 1;
        EXIT WHEN NOT FOUND;
        IF NOT pgjobs_is_open(after) THEN
            PERFORM pgjobs_unlink_parents(ARRAY[after]);
        ELSIF pgjobs_has_failed_parent(after) THEN
            PERFORM pgjobs_unpark(ARRAY[after]);
        END IF;
    END LOOP;
    RETURN after;
END $$;
