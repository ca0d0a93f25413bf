-- Keeps a schedule's bookkeeping true when someone other than a worker writes it: the admin, the ORM or psql.
CREATE OR REPLACE FUNCTION pgjobs_schedule_edited() RETURNS trigger
LANGUAGE plpgsql AS $$
BEGIN
    -- It was read before a worker last wrote it. To put `next_run_at` back would run an occurrence twice.
    IF NEW.revision < OLD.revision THEN
        SELECT OLD.revision, OLD.versions, OLD.declared_at, OLD.doubted_at, OLD.changed_at,
               OLD.next_run_at, OLD.last_run_at, OLD.last_job_id, OLD.last_error
        INTO NEW.revision, NEW.versions, NEW.declared_at, NEW.doubted_at, NEW.changed_at,
             NEW.next_run_at, NEW.last_run_at, NEW.last_job_id, NEW.last_error;
    END IF;
    IF (NEW.cron, NEW.every, NEW.tz, NEW.enabled) IS DISTINCT FROM (OLD.cron, OLD.every, OLD.tz, OLD.enabled) THEN
        NEW.next_run_at := NULL;
        NEW.changed_at := statement_timestamp();
    END IF;
    RETURN NEW;
END $$;

CREATE OR REPLACE TRIGGER edited BEFORE UPDATE ON pgjobs_schedule
FOR EACH ROW WHEN (NEW.revision <= OLD.revision) EXECUTE FUNCTION pgjobs_schedule_edited();
