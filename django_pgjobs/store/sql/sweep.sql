-- Housekeeping for rules. Both functions take a page of keys after `after`, and return the key to go on
-- from, or NULL at the end.

-- Makes up for wake-ups that were lost: a worker died between two statements, a woken job was cancelled
-- or sits in a paused queue, someone edited a row.
CREATE OR REPLACE FUNCTION pgjobs_sweep(after text, most int) RETURNS text
LANGUAGE plpgsql /* pinned plans */ AS $$
DECLARE
    job record;
    state jsonb;
    next_state jsonb;
BEGIN
    FOR page IN 1 .. most LOOP
        SELECT waiting_for, priority, run_at, id INTO job FROM pgjobs_job WHERE waiting_for > after
        ORDER BY waiting_for, priority, run_at, id LIMIT 1;
        IF NOT FOUND THEN
            RETURN NULL;
        END IF;
        after := job.waiting_for;
        IF after ~ '^job:\d{1,18}$' THEN
            CONTINUE WHEN pgjobs_is_open(substr(after, 5)::bigint);
            state := '{}';
        ELSE
            state := pgjobs_lock_key(after);
        END IF;
        IF state = '{}' THEN
            PERFORM pgjobs_unpark(ARRAY(SELECT id FROM pgjobs_job WHERE waiting_for = after), after);
        ELSE
            next_state := pgjobs_note_waiting(pgjobs_refresh_key(after, state), job.priority, job.run_at, job.id);
            next_state := pgjobs_wake_key(after, next_state, NULL);
            IF next_state - 'line' <> state - 'line' THEN
                PERFORM pgjobs_save_key(after, next_state);
            END IF;
        END IF;
    END LOOP;
    RETURN after;
END $$;

-- Deletes the keys that have not been used for `idle` and no longer limit anything.
CREATE OR REPLACE FUNCTION pgjobs_forget_keys(after text, most int, idle interval) RETURNS text
LANGUAGE plpgsql /* pinned plans */ AS $$
DECLARE
    names text[] := ARRAY(SELECT key FROM pgjobs_rule_key WHERE key > after ORDER BY key LIMIT most);
    name text;
    newest record;
    state jsonb;
BEGIN
    FOR name IN SELECT key FROM pgjobs_rule_key WHERE key = ANY (names) FOR UPDATE SKIP LOCKED LOOP
        SELECT ctid AS address, * INTO newest FROM pgjobs_rule_state WHERE key = name ORDER BY generation DESC LIMIT 1;
        CONTINUE WHEN newest.generation > pgjobs_micros(statement_timestamp() - idle);
        state := pgjobs_refresh_key(name, coalesce(newest.state, '{}'));
        CONTINUE WHEN state -> 'running' <> '{}' OR state -> 'starts' <> '[]'
            OR state #>> '{line, first}' IS NOT NULL
            OR (state -> 'until')::bigint > pgjobs_micros(statement_timestamp())
            OR EXISTS (SELECT FROM pgjobs_job WHERE id = (state -> 'job')::bigint)
            OR EXISTS (SELECT FROM pgjobs_job WHERE waiting_for = name);
        DELETE FROM pgjobs_ticket WHERE key = name AND (SELECT true FROM pgjobs_job WHERE id = job_id) IS NULL;
        DELETE FROM pgjobs_rule_state WHERE ctid = newest.address;
        DELETE FROM pgjobs_rule_key WHERE key = name;
    END LOOP;
    RETURN names[most];
END $$;
