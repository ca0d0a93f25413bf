-- The checks that a claim makes before it lets a job run: twins, `Debounce`, expiry, parents, and then limits.
-- A refusal is an object. It may have the `waiting_for` that parks the job, the `run_at` that puts it off, or
-- the `outcome` that ends it. The empty one, '{}', only undoes the claim: the job's row already says what is next.

-- Undoes the claim of jobs.
CREATE OR REPLACE FUNCTION pgjobs_unclaim(ids bigint[], refusals jsonb[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    -- A join would let the planner read the job table first.
    by_id jsonb := (SELECT jsonb_object_agg(id, refusal) FROM unnest(ids, refusals) given (id, refusal));
BEGIN
    UPDATE pgjobs_job SET
        claim = NULL, attempts = attempts - 1,
        started_at = CASE WHEN attempts > 1 OR options ? 'began' THEN started_at END,
        waiting_for = by_id -> id::text ->> 'waiting_for',
        run_at = coalesce((by_id -> id::text ->> 'run_at')::timestamptz, run_at)
    WHERE id = ANY (ids);
END $$;

-- Takes back from the claim those of its jobs that may not run now, and returns their ids.
-- The worker promises to start a job that has a rate by the moment `start_by`, or not at all.
CREATE OR REPLACE FUNCTION pgjobs_admit(ids bigint[], token bigint, start_by bigint) RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    doubtful bigint[];
    twins bigint[];
    refused bigint[];
    refusals jsonb[];
    put_off bigint[];
    -- The keys of jobs that stop short of them, and so must pass on any wake-up that they were given.
    -- Also the lines that jobs have left.
    forgone text[];
BEGIN
    SELECT array_agg(id), array_agg(id ORDER BY id) FILTER (WHERE rules @> '[{"kind": "twin"}]') INTO doubtful, twins
    FROM pgjobs_job WHERE id = ANY (ids) AND (
        expires_at <= statement_timestamp()
        OR rules @? '$[*] ? (@.kind == "twin" || @.kind == "debounce" || @.kind == "parents")') IS TRUE;
    -- Every twin is settled before any job is checked, since one may merge into another job of this claim.
    IF twins IS NOT NULL THEN
        forgone := ARRAY(SELECT key FROM pgjobs_job, pgjobs_claim_keys(rules) WHERE id = ANY (twins));
        SELECT array_agg(twin), array_agg(refusal) INTO refused, refusals
        FROM unnest(twins) twin, pgjobs_settle_twin(twin, token) refusal WHERE refusal IS NOT NULL;
        doubtful := ARRAY(SELECT unnest(doubtful) EXCEPT SELECT unnest(refused));
    END IF;
    IF doubtful IS NOT NULL THEN
        forgone := forgone || pgjobs_take_vacated(doubtful);
        SELECT refused || array_agg(id), refusals || array_agg(refusal) INTO refused, refusals
        FROM pgjobs_job, pgjobs_refusal(id, rules, expires_at) refusal
        WHERE id = ANY (doubtful) AND refusal IS NOT NULL;
    END IF;

    IF refused IS NOT NULL THEN
        SELECT array_agg(job), forgone || array_agg(key) INTO put_off, forgone
        FROM unnest(refused, refusals) given (job, refusal),
            pgjobs_claim_keys((SELECT rules FROM pgjobs_job WHERE id = job))
        WHERE NOT refusal ?| '{waiting_for, outcome}';
        PERFORM pgjobs_unclaim(refused, refusals);
        forgone := forgone || pgjobs_end_unrun(refused, refusals);
        ids := ARRAY(SELECT unnest(ids) EXCEPT SELECT unnest(refused));
    END IF;
    RETURN refused || pgjobs_take_keys(ids, put_off, forgone, token, start_by);
END $$;

-- Every check but those of twins and limits. Returns NULL if the job passes.
CREATE OR REPLACE FUNCTION pgjobs_refusal(job bigint, rules jsonb, expiry timestamptz) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    refusal jsonb;
BEGIN
    IF rules @> '[{"kind": "debounce"}]' THEN
        PERFORM pgjobs_catch_up(ARRAY[job]);
        SELECT CASE WHEN run_at > statement_timestamp() THEN '{}' END, expires_at INTO refusal, expiry
        FROM pgjobs_job WHERE id = job;
    END IF;
    IF refusal IS NULL AND expiry <= statement_timestamp() THEN
        refusal := '{"outcome": "expired"}';
    END IF;
    IF refusal IS NULL AND rules @> '[{"kind": "parents"}]' THEN
        refusal := pgjobs_await_parents(job);
    END IF;
    IF refusal IS NULL AND rules @> '[{"follows": true}]' THEN
        refusal := '{"outcome": "succeeded"}';
    END IF;
    RETURN refusal;
END $$;

-- Archives the jobs whose refusals have an outcome. Returns their keys. Only followers succeed without running.
CREATE OR REPLACE FUNCTION pgjobs_end_unrun(ids bigint[], refusals jsonb[]) RETURNS text[]
LANGUAGE plpgsql AS $$
DECLARE
    ending record;
    results jsonb;
    keys text[] := '{}';
BEGIN
    FOR ending IN
        SELECT refusal ->> 'outcome' AS outcome,
            -- A follower leaves a row only if its holder has one.
            refusal ->> 'outcome' <> 'succeeded' OR EXISTS (
                SELECT FROM pgjobs_dependency
                WHERE child_id = given.id AND (SELECT true FROM pgjobs_archive WHERE id = parent_id LIMIT 1)) AS keep,
            array_agg(id) AS jobs
        FROM unnest(ids, refusals) given (id, refusal)
        WHERE refusal ? 'outcome'
        -- A follower that ends with a large result goes alone, since `results` holds at most 256 MB.
        GROUP BY 1, 2, CASE WHEN refusal ->> 'outcome' = 'succeeded' THEN (
            SELECT max(child_id) FROM pgjobs_dependency
            WHERE child_id = given.id AND octet_length(result::text) > 10000) END
    LOOP
        results := NULL;
        IF ending.outcome = 'cancelled' THEN
            PERFORM pgjobs_explain_orphans(ending.jobs);
        ELSIF ending.outcome = 'succeeded' THEN
            SELECT jsonb_object_agg(child_id, result::text) INTO results
            FROM pgjobs_dependency WHERE child_id = ANY (ending.jobs);
        END IF;
        keys := keys || (pgjobs_archive(ending.jobs, NULL, ending.outcome, results, ending.keep)).keys;
    END LOOP;
    RETURN keys;
END $$;
