-- Taking jobs from the spans that `look.sql` has found. `store/bookmarks.py` plans each claim.

-- The claimable rows of one lane that lie in `spans` and not past the given position, in order.
-- An index scan does not stop at the second column of a row comparison, so the last instant of each
-- span is read by a scan of its own.
CREATE OR REPLACE FUNCTION pgjobs_claimable(
    lane_queue text, lane_priority smallint, spans jsonb, until_at timestamptz, until_id bigint)
RETURNS TABLE (address tid, run_at timestamptz, id bigint, is_touched boolean)
LANGUAGE sql STABLE AS $$
    SELECT job.* FROM (
        SELECT low_at, low_id, least(high_at, until_at) AS high_at,
               CASE WHEN (high_at, high_id) < (until_at, until_id) THEN high_id ELSE until_id END AS high_id
        FROM (SELECT pgjobs_moment((span -> 0 -> 0)::bigint) AS low_at, (span -> 0 -> 1)::bigint AS low_id,
                     pgjobs_moment((span -> 1 -> 0)::bigint) AS high_at, (span -> 1 -> 1)::bigint AS high_id
              FROM jsonb_array_elements(spans) span OFFSET 0) given
        WHERE (low_at, low_id) <= (until_at, until_id) OFFSET 0
    ) span, LATERAL (
        (SELECT ctid, run_at, id, xmax <> '0' FROM pgjobs_job
         WHERE low_at < high_at AND queue = lane_queue AND priority = lane_priority
           AND (run_at, id + 0) >= (low_at, low_id) AND run_at < high_at
           AND waiting_for IS NULL AND claim IS NULL
         ORDER BY run_at, id + 0)
        UNION ALL
        (SELECT ctid, run_at, id, xmax <> '0' FROM pgjobs_job
         WHERE queue = lane_queue AND priority = lane_priority AND run_at = high_at
           AND id + 0 >= CASE WHEN low_at = high_at THEN low_id ELSE -9223372036854775807 END
           AND id + 0 <= high_id AND waiting_for IS NULL AND claim IS NULL
         ORDER BY id + 0)
    ) job
$$;

-- Locks the rows at `candidates` that nobody else has locked, and reads them as columns, in order.
-- A row may have changed since it was found, so it is checked again. Large arguments, and those that `Debounce`
-- may yet replace, are left empty, to be fetched afterwards.
CREATE OR REPLACE FUNCTION pgjobs_lock_batch(
    lane_queue text, lane_priority smallint, candidates tid[],
    OUT addresses tid[], OUT waited float8, OUT doubtful bigint[],
    OUT ids bigint[], OUT names text[], OUT attempts int[], OUT details json[], OUT arguments text)
LANGUAGE plpgsql AS $$
#variable_conflict use_column
DECLARE
    moment timestamptz := statement_timestamp();
BEGIN
    SELECT array_agg(ctid), coalesce(date_part('epoch', sum(moment - run_at)), 0),
        array_agg(id) FILTER (WHERE rules IS NOT NULL OR expires_at <= moment),
        coalesce(array_agg(id), '{}'), coalesce(array_agg(name), '{}'), coalesce(array_agg(attempts + 1), '{}'),
        coalesce(array_agg(CASE WHEN num_nonnulls(options, meta, rules) > 0
            THEN json_build_array(options::text, meta::text, rules @? '$[*].limit',
                                  rules @> '[{"kind": "rate"}]') END), '{}'),
        string_agg(CASE WHEN pg_column_size(kwargs) < 1800 AND pg_column_compression(kwargs) IS NULL
                             AND (rules @> '[{"kind": "debounce"}]') IS NOT TRUE
                        THEN kwargs::text ELSE '' END, E'\x1e')
    INTO addresses, waited, doubtful, ids, names, attempts, details, arguments
    FROM (SELECT ctid, id, run_at, name, attempts, kwargs, options, meta, rules, expires_at FROM pgjobs_job
          WHERE ctid = ANY (candidates) AND (claim IS NULL AND waiting_for IS NULL AND run_at <= moment
                                             AND queue = lane_queue AND priority = lane_priority) IS TRUE
          ORDER BY run_at, id FOR UPDATE SKIP LOCKED) job;
END $$;

-- Takes up to `wanted` due jobs from one lane. `visit` has the jobs, how far it read, when the lane's next job
-- is due, and the rows that it had to skip as locked.
CREATE OR REPLACE FUNCTION pgjobs_claim_lane(
    token bigint, lane_queue text, lane_priority smallint, spans jsonb, wanted int,
    OUT visit text, OUT arguments text, OUT ids bigint[], OUT doubtful bigint[])
LANGUAGE plpgsql AS $$
DECLARE
    moment timestamptz := statement_timestamp();
    last_id constant bigint := 9223372036854775807;
    addresses tid[];
    is_contended boolean;
    batch record;
    reached_at timestamptz;
    reached_id bigint;
    upcoming timestamptz;
    skipped json[] := '{}';
BEGIN
    -- Locking rows together is far quicker than one by one, but only suits those that nobody else has touched.
    SELECT array_agg(address), (array_agg(run_at))[wanted], (array_agg(id))[wanted], bool_or(is_touched) IS TRUE
    INTO addresses, reached_at, reached_id, is_contended
    FROM (SELECT * FROM pgjobs_claimable(lane_queue, lane_priority, spans, moment, last_id) LIMIT wanted) job;
    IF NOT is_contended THEN
        batch := pgjobs_lock_batch(lane_queue, lane_priority, addresses);
        is_contended := cardinality(batch.ids) < coalesce(cardinality(addresses), 0);
    END IF;
    IF is_contended THEN
        SELECT array_agg(address), (array_agg(run_at))[wanted], (array_agg(id))[wanted]
        INTO addresses, reached_at, reached_id
        FROM (SELECT candidate.*
              FROM pgjobs_claimable(lane_queue, lane_priority, spans, moment, last_id) candidate, LATERAL (
                  SELECT FROM pgjobs_job WHERE ctid = candidate.address AND claim IS NULL
                  FOR UPDATE SKIP LOCKED) locked
              LIMIT wanted) job;
        batch := pgjobs_lock_batch(lane_queue, lane_priority, addresses);
    END IF;

    IF batch.addresses IS NOT NULL THEN
        UPDATE pgjobs_job SET claim = token, status = 'running', started_at = moment, attempts = attempts + 1
        WHERE ctid = ANY (batch.addresses);
    END IF;

    IF reached_id IS NULL THEN
        reached_at := moment;
        reached_id := last_id;
        SELECT run_at INTO upcoming FROM pgjobs_job
        WHERE queue = lane_queue AND priority = lane_priority AND run_at > moment
          AND waiting_for IS NULL AND claim IS NULL
        ORDER BY run_at, id + 0 LIMIT 1;
    END IF;
    IF is_contended THEN
        skipped := ARRAY(
            SELECT json_build_array(ARRAY[pgjobs_micros(min(run_at)), min(id)],
                                    ARRAY[pgjobs_micros(max(run_at)), max(id)])
            FROM pgjobs_claimable(lane_queue, lane_priority, spans, reached_at, reached_id)
            GROUP BY date_bin('1 second', run_at, 'epoch'), id / 1024);
    END IF;
    visit := json_build_object(
        'reached', ARRAY[pgjobs_micros(reached_at), reached_id], 'upcoming', pgjobs_micros(upcoming),
        'skipped', skipped, 'waited', batch.waited,
        'ids', batch.ids, 'names', batch.names, 'attempts', batch.attempts, 'details', batch.details);
    arguments := batch.arguments;
    ids := batch.ids;
    doubtful := batch.doubtful;
END $$;

-- Stepping over the rows of a large claim costs more than waiting for it, so large claims of a queue take turns.
-- The turn of a worker that has frozen may never end, so the wait is short and the key changes every four seconds.
CREATE OR REPLACE FUNCTION pgjobs_await_turn(queue text) RETURNS void
LANGUAGE plpgsql SET lock_timeout = '1s' AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(1885825639, hashtext(queue || floor(date_part('epoch', now()) / 4)));
EXCEPTION WHEN lock_not_available THEN
    NULL;
END $$;

-- Takes up to `wanted` due jobs from `lanes`, in the order given, under the token `token`. Their rules may refuse
-- some. The jobs' `arguments` come apart from the `reply`, between record separators, which JSON cannot contain.
CREATE OR REPLACE FUNCTION pgjobs_claim(
    token bigint, worker bigint, process int, wanted int, lanes jsonb, start_within float8,
    OUT reply text, OUT arguments text)
LANGUAGE plpgsql /* pinned plans */ AS $$
DECLARE
    start_by bigint := pgjobs_micros(statement_timestamp()) + start_within * 1000000;
    lane record;
    taken record;
    ids bigint[] := '{}';
    doubtful bigint[] := '{}';
    refused bigint[] := '{}';
    visits text[] := '{}';
    texts text[] := '{}';
BEGIN
    -- Behind a pooler the role's isolation level stands, and a stricter one would keep its snapshot through the wait.
    IF (lanes -> 0 -> 'quota')::int >= 200 AND current_setting('transaction_isolation') = 'read committed' THEN
        PERFORM pgjobs_await_turn(lanes -> 0 ->> 'queue');
    END IF;
    FOR lane IN SELECT * FROM jsonb_to_recordset(lanes) AS (queue text, priority smallint, quota int, spans jsonb)
    LOOP
        EXIT WHEN cardinality(ids) = wanted;
        taken := pgjobs_claim_lane(
            token, lane.queue, lane.priority, lane.spans, least(lane.quota, wanted - cardinality(ids)));
        visits := visits || taken.visit;
        texts := texts || taken.arguments;
        ids := ids || taken.ids;
        doubtful := doubtful || taken.doubtful;
    END LOOP;

    IF cardinality(doubtful) > 0 THEN
        refused := pgjobs_admit(doubtful, token, start_by);
    END IF;
    IF cardinality(ids) > cardinality(refused) THEN
        INSERT INTO pgjobs_claim (id, worker_id, process, job_ids) VALUES (token, worker, process, ids);
    END IF;
    reply := concat('{"refused":', to_json(refused), ',"start_by":', start_by,
                    ',"visits":[', array_to_string(visits, ','), ']}');
    arguments := array_to_string(texts, E'\x1e');
END $$;

-- The arguments that the claim left out, in the order given, until about `budget` bytes are read.
CREATE OR REPLACE FUNCTION pgjobs_arguments(ids bigint[], budget bigint)
RETURNS TABLE (job_id bigint, arguments text) LANGUAGE plpgsql STABLE /* pinned plans */ AS $$
BEGIN
    FOREACH job_id IN ARRAY ids LOOP
        SELECT kwargs::text INTO arguments FROM pgjobs_job WHERE id = job_id;
        RETURN NEXT;
        budget := budget - coalesce(octet_length(arguments), 0);
        EXIT WHEN budget <= 0;
    END LOOP;
END $$;
