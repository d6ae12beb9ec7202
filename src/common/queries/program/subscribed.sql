-- The tables of our subscription.
\ir ../setup.psql
SELECT name, oid AS relid, srsubstate = 'r' AS ready
FROM :relations r JOIN pg_subscription_rel ON srrelid = oid
WHERE srsubid IN (SELECT subid FROM pg_stat_subscription WHERE subname = :'subscription')
ORDER BY 1;
