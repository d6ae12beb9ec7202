-- The function of the triggers that guard a fenced database; see guard.c.
--
-- Until view armed has a row, it only notes a write that the statistics will miss, as one to
-- relation 0; see parts/write_counting.sql.  Then it lets pass the program, replication,
-- and a scheduler's launcher, which keeps a log and may not survive an error.  A
-- superuser can get past it with session_replication_role = replica, and then the write
-- is noted.  So is any write after the fence has been lifted by hand.
\ir ../setup.psql

-- A publication FOR ALL TABLES would send a row of ours to subscribers that lack the table, so a
-- comment arms the triggers.  It would also refuse a DELETE without a replica identity.
DO $$
BEGIN
    IF to_regclass('syncpool_migration.armed') IS NULL THEN
        CREATE TABLE syncpool_migration.written (relid oid NOT NULL);
        ALTER TABLE syncpool_migration.written REPLICA IDENTITY FULL;
        CREATE VIEW syncpool_migration.armed AS SELECT FROM pg_description
        WHERE objoid = 'syncpool_migration.written'::regclass AND classoid = 'pg_class'::regclass;
    END IF;
END
$$;

-- The children may have left their parent by the time that we look.
CREATE OR REPLACE FUNCTION syncpool_migration.note_write(oid) RETURNS void LANGUAGE sql AS $$
    INSERT INTO syncpool_migration.written
    WITH RECURSIVE tree (relid) AS (SELECT $1 UNION SELECT inhrelid FROM tree JOIN pg_inherits ON inhparent = relid)
    TABLE tree
$$;
CREATE OR REPLACE FUNCTION syncpool_migration.guard() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM syncpool_migration.armed) THEN
        IF current_setting('track_counts') = 'off' THEN
            INSERT INTO syncpool_migration.written VALUES (0);
        END IF;
        RETURN NULL;
    END IF;
    IF current_setting('syncpool_migration.writer', true) = 'on'
       AND pg_has_role(session_user, current_user, 'MEMBER')
       OR pg_backend_pid() IN (SELECT pid FROM pg_stat_get_subscription(NULL))
       OR (SELECT backend_type ~* '^syncpool |launcher|scheduler'
           FROM pg_stat_get_activity(pg_backend_pid())) THEN
        RETURN NULL;
    END IF;
    IF current_setting('session_replication_role') <> 'replica'
       AND (SELECT datconnlimit = 0 FROM pg_database WHERE datname = current_database()) THEN
        RAISE read_only_sql_transaction
            USING MESSAGE = format('cannot write to table %s, as pg_syncpool has closed this database',
                                   TG_RELID::regclass),
                  HINT = 'Connect to the server that takes the writes.';
    END IF;
    PERFORM syncpool_migration.note_write(TG_RELID);
    RETURN NULL;
END
$$;

-- The application's own pg_dump locks and reads every table.
GRANT SELECT ON syncpool_migration.written, syncpool_migration.armed TO PUBLIC;
REVOKE ALL ON FUNCTION syncpool_migration.guard, syncpool_migration.note_write FROM PUBLIC;
