-- The schema change at which replication has stopped, if any.
\ir ../setup.psql
SELECT r.* FROM jsonb_to_record(syncpool_migration.rejection())
    r (id bigint, error text, statement text)
WHERE id IS NOT NULL AND id NOT IN (SELECT id FROM syncpool_migration.skipped);
