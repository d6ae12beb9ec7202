-- How many tables our subscription has, and how many of them are ready.
\ir ../setup.psql
SELECT count(*) FILTER (WHERE srsubstate = 'r') AS tables_ready, count(*) AS tables_total
FROM pg_subscription_rel
WHERE srrelid IS DISTINCT FROM to_regclass('syncpool_migration.changes')
  AND srsubid = (SELECT oid FROM pg_subscription
                 WHERE subname = :'subscription' AND subdbid = :this_database);
