-- The same as subscribed_tables.sql for the way back, which copies nothing, as its publisher knows it.
\ir ../setup.psql
SELECT count(*) AS tables_ready, count(*) AS tables_total
FROM pg_publication_rel
WHERE prrelid IS DISTINCT FROM to_regclass('syncpool_migration.changes')
  AND prpubid = (SELECT oid FROM pg_publication WHERE pubname = :'publication');
