-- A run is any number of jobs that differ only in their arguments, which it holds one to a line.
-- The arguments may come `apart` instead, with a record separator between runs, and are then parsed only once.

CREATE OR REPLACE FUNCTION pgjobs_insert(runs json, apart text DEFAULT NULL) RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    ids bigint[];
    ruled bigint[];
BEGIN
    WITH inserted AS (
        INSERT INTO pgjobs_job (name, queue, priority, run_at, expires_at, meta, options, rules, kwargs)
        SELECT name, queue, priority, due, due + expires * interval '1 second', meta, options, rules, line::json
        FROM (SELECT name, queue, priority, expires, meta::json, options, rules,
                     coalesce(lines, arguments) AS arguments,
                     coalesce(run_at, statement_timestamp() + coalesce(delay, 0) * interval '1 second') AS due
              FROM ROWS FROM (
                  string_to_table(apart, E'\x1e'),
                  json_to_recordset(runs) AS (
                      name text, queue text, priority smallint, run_at timestamptz, delay float8, expires float8,
                      meta text, options jsonb, rules jsonb, arguments text)) given (lines)
              OFFSET 0) run,
             LATERAL string_to_table(arguments, E'\n') line
        RETURNING id, rules IS NOT NULL AS has_rules)
    SELECT array_agg(id), array_agg(id) FILTER (WHERE has_rules) INTO ids, ruled FROM inserted;
    IF ruled IS NOT NULL THEN
        PERFORM pgjobs_take_tickets(ruled), pgjobs_link_parents(ruled);
    END IF;
    PERFORM pgjobs_wake_workers();
    RETURN ids;
END $$;

-- One job that is due now and has nothing else to say. Most enqueues are such, and setting up the
-- statement above would take longer than this whole insert.
CREATE OR REPLACE FUNCTION pgjobs_insert_plain(name text, queue text, priority int, kwargs json, OUT id bigint)
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO pgjobs_job AS job (name, queue, priority, kwargs) VALUES (name, queue, priority, kwargs)
    RETURNING job.id INTO id;
    PERFORM pgjobs_wake_workers();
END $$;

-- Enqueues a job whose code is not at hand. It waits in the nameless queue, which every worker serves
-- first, until one gives it its options and rules; `overrides` are arguments for `using()`.
CREATE OR REPLACE FUNCTION pgjobs_insert_unrouted(
    name text, arguments text, overrides jsonb, module text, meta text DEFAULT NULL)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    inserted bigint;
BEGIN
    INSERT INTO pgjobs_job (name, queue, priority, kwargs, meta, options, rules)
    VALUES (name, '', 100, translate(arguments, E'\n', ' ')::json, meta::json,
            jsonb_strip_nulls(jsonb_build_object('route', overrides, 'module', module)),
            '[{"kind": "unrouted", "key": ""}]')
    RETURNING id INTO inserted;
    PERFORM pgjobs_take_tickets(ARRAY[inserted]), pgjobs_wake_workers();
    RETURN inserted;
END $$;

-- The public way in for programs in other languages. `kwargs` may be text, json or jsonb.
CREATE OR REPLACE FUNCTION pgjobs_enqueue(
    name text, kwargs anycompatible DEFAULT '{}'::text, queue text DEFAULT NULL, priority int DEFAULT NULL,
    run_after timestamptz DEFAULT NULL, max_attempts int DEFAULT NULL)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    problem text := CASE
        WHEN (length(btrim(name)) BETWEEN 1 AND 200 AND name !~ '[[:cntrl:]]') IS NOT TRUE
            THEN 'name must be 1 to 200 printable characters'
        WHEN octet_length(kwargs::text) > 16777216 THEN 'kwargs is past the limit of 16 MiB'
        WHEN jsonb_typeof(kwargs::text::jsonb) IS DISTINCT FROM 'object' THEN 'kwargs must be a JSON object'
        WHEN length(btrim(queue)) NOT BETWEEN 1 AND 100 OR queue ~ '[[:cntrl:],]'
            THEN 'queue must be 1 to 100 printable characters, without commas'
        WHEN priority NOT BETWEEN -100 AND 100 THEN 'priority must be from -100 to 100'
        WHEN run_after NOT BETWEEN '1970-01-01Z' AND '9000-01-01Z'
            THEN 'run_after must be between the years 1970 and 9000'
        WHEN max_attempts < 1 THEN 'max_attempts must be at least 1'
    END;
BEGIN
    IF problem IS NOT NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = 'pgjobs_enqueue: ' || problem;
    END IF;
    RETURN pgjobs_insert_unrouted(btrim(name), kwargs::text, jsonb_build_object(
        'queue', btrim(queue), 'priority', priority, 'run_after', run_after, 'max_attempts', max_attempts), NULL);
END $$;
