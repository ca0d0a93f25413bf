-- `depends_on`. Enqueueing a child locks nothing; its claim parks it on one open parent at a time.
-- No row is waited for here, since an application's open transaction may hold it.

CREATE OR REPLACE FUNCTION pgjobs_link_parents(ids bigint[]) RETURNS void
LANGUAGE plpgsql /* pinned plans */ AS $$
BEGIN
    INSERT INTO pgjobs_dependency (child_id, parent_id, traceless, place, outcome, result)
    SELECT job.id, parent.id, rule.traceless, random(), archived.status, archived.result
    FROM pgjobs_job job, jsonb_to_recordset(job.rules) rule (kind text, ids bigint[], traceless boolean),
        unnest(rule.ids) parent (id)
        LEFT JOIN LATERAL (
            SELECT status, result FROM pgjobs_archive
            WHERE id = parent.id AND NOT EXISTS (SELECT FROM pgjobs_job WHERE id = parent.id) LIMIT 1
        ) archived ON true
    WHERE job.id = ANY (pgjobs_link_parents.ids) AND rule.kind = 'parents';
END $$;

CREATE OR REPLACE FUNCTION pgjobs_unlink_parents(children bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM pgjobs_dependency WHERE id = ANY (ARRAY(
        SELECT id FROM pgjobs_dependency WHERE child_id = ANY (children) FOR UPDATE SKIP LOCKED));
END $$;

-- For the claim: NULL if every parent has succeeded, or else a refusal.
CREATE OR REPLACE FUNCTION pgjobs_await_parents(child bigint) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    link record;
    refusal jsonb;
BEGIN
    FOR link IN
        SELECT id, parent_id FROM pgjobs_dependency WHERE child_id + 0 = child AND outcome IS NULL ORDER BY place
    LOOP
        -- The lock keeps the parent from ending until the child is seen to wait for it.
        PERFORM FROM pgjobs_job WHERE id = link.parent_id FOR KEY SHARE SKIP LOCKED;
        IF NOT FOUND THEN
            PERFORM FROM pgjobs_dead WHERE id = link.parent_id FOR KEY SHARE SKIP LOCKED;
        END IF;
        IF FOUND THEN
            refusal := jsonb_build_object('waiting_for', 'job:' || link.parent_id);
        ELSIF pgjobs_is_open(link.parent_id) THEN
            -- It is being claimed or ended at this moment.
            refusal := jsonb_build_object('run_at', clock_timestamp() + interval '10 ms');
        END IF;
        EXIT WHEN refusal IS NOT NULL;
        -- It ended before the child was committed, so it could not tell the child itself.
        UPDATE pgjobs_dependency SET (outcome, result) = (
            SELECT coalesce(status, CASE WHEN traceless THEN 'succeeded' ELSE 'cancelled' END), archived.result
            FROM (SELECT) one LEFT JOIN pgjobs_archive archived ON archived.id = link.parent_id LIMIT 1)
        WHERE id = link.id AND (outcome IS NULL) IS TRUE;
    END LOOP;
    RETURN CASE WHEN pgjobs_has_failed_parent(child) THEN '{"outcome": "cancelled"}' ELSE refusal END;
END $$;

CREATE OR REPLACE FUNCTION pgjobs_is_open(job bigint) RETURNS boolean
LANGUAGE plpgsql STABLE SET enable_seqscan = off AS $$
BEGIN
    RETURN EXISTS (SELECT FROM pgjobs_job WHERE id = job) OR EXISTS (SELECT FROM pgjobs_dead WHERE id = job);
END $$;

CREATE OR REPLACE FUNCTION pgjobs_has_failed_parent(child bigint) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (SELECT FROM pgjobs_dependency WHERE child_id + 0 = child AND outcome IN ('cancelled', 'expired'));
END $$;

CREATE OR REPLACE FUNCTION pgjobs_explain_orphans(ids bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pgjobs_explain(ids, 'A job that it depends on did not succeed.');
END $$;

-- Tells the children of jobs that have just been archived. Returns, locked, those that must be cancelled.
CREATE OR REPLACE FUNCTION pgjobs_tell_children(parents bigint[], ending text, results jsonb) RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    children bigint[];
BEGIN
    WITH told AS (
        UPDATE pgjobs_dependency SET outcome = ending, result = (results ->> parent_id::text)::json
        WHERE id = ANY (ARRAY(SELECT id FROM pgjobs_dependency WHERE parent_id = ANY (parents) FOR UPDATE SKIP LOCKED))
        RETURNING parent_id, child_id)
    SELECT array_agg(child_id) INTO children FROM told
    WHERE ending <> 'succeeded' OR (SELECT waiting_for FROM pgjobs_job WHERE id = child_id) = 'job:' || parent_id;
    IF children IS NULL THEN
        RETURN '{}';
    ELSIF ending = 'succeeded' THEN
        PERFORM pgjobs_unpark(children);
        RETURN '{}';
    END IF;
    children := ARRAY(SELECT id FROM pgjobs_job WHERE id = ANY (children) AND claim IS NULL FOR UPDATE SKIP LOCKED);
    PERFORM pgjobs_catch_up(children), pgjobs_explain_orphans(children);
    RETURN children;
END $$;
