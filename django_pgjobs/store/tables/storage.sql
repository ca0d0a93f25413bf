-- What the models cannot say about their tables. This locks them, so it is kept apart from the functions.

-- Whoever makes a row claimable, psql included, stamps it, and that is how workers hear of it.
CREATE OR REPLACE FUNCTION pgjobs_stamp() RETURNS trigger
LANGUAGE plpgsql AS $$
BEGIN
    NEW.txid := pg_current_xact_id();
    NEW.status := CASE
        WHEN NEW.claim IS NOT NULL THEN 'running'
        WHEN NEW.waiting_for IS NOT NULL THEN 'waiting'
        WHEN NEW.attempts > coalesce((NEW.options ->> 'prior_attempts')::int, 0) THEN 'retrying'
        ELSE 'pending' END;
    RETURN NEW;
END $$;

CREATE OR REPLACE TRIGGER stamp_update BEFORE UPDATE ON pgjobs_job
FOR EACH ROW WHEN (NEW.claim IS NULL) EXECUTE FUNCTION pgjobs_stamp();

CREATE OR REPLACE TRIGGER stamp_copy BEFORE INSERT ON pgjobs_job
FOR EACH ROW WHEN (NEW.txid <> pg_current_xact_id()) EXECUTE FUNCTION pgjobs_stamp();

-- The free half of each page is where a claim puts the row's next version.
ALTER TABLE pgjobs_job ENABLE ALWAYS TRIGGER stamp_update, ENABLE ALWAYS TRIGGER stamp_copy, SET (fillfactor = 45);
ALTER TABLE pgjobs_claim ALTER job_ids SET STORAGE EXTERNAL;

-- Large values are stored several times faster with lz4, which a server may have been built without.
DO $$
DECLARE
    value record;
BEGIN
    FOR value IN
        SELECT attrelid::regclass AS relation, attname FROM pg_attribute
        WHERE atttypid IN ('json'::regtype, 'jsonb'::regtype) AND attcompression = '' AND attrelid IN (
            SELECT relid FROM pg_partition_tree('pgjobs_archive')
            UNION SELECT relid FROM pg_partition_tree('pgjobs_event')
            UNION SELECT unnest('{pgjobs_job, pgjobs_dead}'::regclass[]))
    LOOP
        EXECUTE format('ALTER TABLE %s ALTER %I SET COMPRESSION lz4', value.relation, value.attname);
    END LOOP;
EXCEPTION WHEN feature_not_supported THEN
    NULL;
END $$;
