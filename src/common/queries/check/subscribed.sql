-- The publications to which this database subscribes.
\ir ../setup.psql
SELECT DISTINCT unnest(subpublications) COLLATE "C" AS publication
FROM pg_subscription WHERE subdbid = :this_database ORDER BY 1;
