-- Begins the capture.  Event triggers fire in the order of their names.
\ir ../setup.psql
CREATE EVENT TRIGGER syncpool_start_1 ON ddl_command_start WHEN TAG IN ('ALTER TABLE')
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
