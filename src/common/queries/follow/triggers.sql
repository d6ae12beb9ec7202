-- Begins the capture.  Event triggers fire in the order of their names.
\ir ../setup.psql
-- A role with a higher OID than last_role() is new, and one that first_xid() or a later transaction
-- has written may have changed.  A database that is restored from a dump of this one has another
-- changes_oid(), and captures nothing.
DO $$
DECLARE
    template text := 'CREATE OR REPLACE FUNCTION syncpool_migration.%s() RETURNS bigint
                      LANGUAGE sql IMMUTABLE AS ''SELECT %s::bigint''';
BEGIN
    EXECUTE format(template, 'last_role', (SELECT max(oid) FROM pg_authid));
    EXECUTE format(template, 'first_xid', txid_snapshot_xmin(txid_current_snapshot()));
    EXECUTE format(template, 'changes_oid', 'syncpool_migration.changes'::regclass::oid);
END
$$;

CREATE EVENT TRIGGER syncpool_start_1 ON ddl_command_start
    WHEN TAG IN ('ALTER TABLE', 'CREATE INDEX', 'DROP TABLE', 'DROP INDEX', 'DROP TRIGGER',
                 'CREATE POLICY', 'ALTER POLICY', 'DROP POLICY')
    EXECUTE FUNCTION syncpool_migration.note();
CREATE EVENT TRIGGER syncpool_start_2 ON ddl_command_start EXECUTE FUNCTION syncpool_migration.capture();
CREATE EVENT TRIGGER syncpool_rewrite ON table_rewrite EXECUTE FUNCTION syncpool_migration.capture();
CREATE EVENT TRIGGER syncpool_drop ON sql_drop EXECUTE FUNCTION syncpool_migration.capture();
CREATE EVENT TRIGGER syncpool_end_1 ON ddl_command_end EXECUTE FUNCTION syncpool_migration.note();
CREATE EVENT TRIGGER syncpool_end_2 ON ddl_command_end EXECUTE FUNCTION syncpool_migration.capture();
ALTER EVENT TRIGGER syncpool_start_1 ENABLE ALWAYS;
ALTER EVENT TRIGGER syncpool_start_2 ENABLE ALWAYS;
ALTER EVENT TRIGGER syncpool_rewrite ENABLE ALWAYS;
ALTER EVENT TRIGGER syncpool_drop ENABLE ALWAYS;
ALTER EVENT TRIGGER syncpool_end_1 ENABLE ALWAYS;
ALTER EVENT TRIGGER syncpool_end_2 ENABLE ALWAYS;

INSERT INTO syncpool_migration.identities
SELECT oid, 'i' FROM pg_class WHERE relreplident = 'i' AND relkind = 'r' ON CONFLICT DO NOTHING;

INSERT INTO syncpool_migration.index_builds
SELECT DISTINCT indrelid, syncpool_migration.valid_indexes(indrelid) FROM pg_index
WHERE NOT indisvalid AND (SELECT relkind FROM pg_class WHERE oid = indexrelid) = 'i'
  AND indrelid NOT IN (SELECT relid FROM syncpool_migration.index_builds);
