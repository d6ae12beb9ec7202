-- The event triggers that watch a fenced database for writers that no guard sees; see guard.c.
--
-- Another subscription's tables count as written if it is enabled.  A trigger that fires for
-- replication changes our own rows, and may be gone by the time that we look.  So we give one
-- of the event triggers a new row version, which parts/stream_version.sql reads.
\ir ../setup.psql
DROP FUNCTION IF EXISTS syncpool_migration.guard_ddl CASCADE;
CREATE FUNCTION syncpool_migration.guard_ddl() RETURNS event_trigger LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET syncpool_migration.subscription = :'subscription' AS $$
BEGIN
    IF current_setting('syncpool_migration.writer', true) = 'on' OR TG_TAG !~ 'SUBSCRIPTION' AND NOT EXISTS (
        SELECT FROM pg_trigger WHERE tgenabled IN ('A', 'R') AND tgname !~ '^syncpool_' AND age(xmin) <= 0) THEN
        RETURN;

    -- Only now, since the lock on the view would keep us from dropping it.
    ELSIF NOT EXISTS (SELECT FROM syncpool_migration.armed) THEN
        RETURN;
    ELSIF TG_TAG ~ 'SUBSCRIPTION' THEN
        PERFORM syncpool_migration.note_write(srrelid)
        FROM pg_subscription_rel JOIN pg_subscription s ON s.oid = srsubid
        WHERE subenabled AND subname <> current_setting('syncpool_migration.subscription');
    ELSE
        ALTER EVENT TRIGGER syncpool_fence_end ENABLE ALWAYS;
    END IF;
END
$$;
REVOKE ALL ON FUNCTION syncpool_migration.guard_ddl FROM PUBLIC;

CREATE EVENT TRIGGER syncpool_fence_start ON ddl_command_start WHEN TAG IN ('ALTER SUBSCRIPTION', 'DROP SUBSCRIPTION')
    EXECUTE FUNCTION syncpool_migration.guard_ddl();
CREATE EVENT TRIGGER syncpool_fence_end ON ddl_command_end
    WHEN TAG IN ('CREATE SUBSCRIPTION', 'ALTER SUBSCRIPTION', 'ALTER TABLE', 'CREATE TABLE')
    EXECUTE FUNCTION syncpool_migration.guard_ddl();
ALTER EVENT TRIGGER syncpool_fence_start ENABLE ALWAYS;
ALTER EVENT TRIGGER syncpool_fence_end ENABLE ALWAYS;
