-- The errors that keep the sync from its end, once nothing else is left to do.
\ir ../setup.psql
(SELECT format('table %s: %s', relid, last_error) AS problem FROM syncpool.tables
 WHERE subname = :'subscription' AND state = 'failing'
   AND (SELECT tables_ready + tables_failing = tables_total FROM syncpool.progress
        WHERE subname = :'subscription')
 LIMIT 50)
UNION ALL
SELECT coalesce('replication: ' || last_error, 'the subscription is ' || health)
FROM syncpool.get_status(:'subscription')
WHERE last_error IS NOT NULL OR health IN ('disabled', 'unreachable');
