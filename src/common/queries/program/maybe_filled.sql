-- The tables outside our subscription that may have rows, each with a query that tells.
\ir ../setup.psql
SELECT name, format('SELECT %L AS label WHERE EXISTS (SELECT FROM %s %s)', label,
                    CASE relkind WHEN 'r' THEN 'ONLY' END, name) AS query
FROM :relations r
WHERE CASE WHEN in_extension OR oid IN (
               SELECT srrelid FROM pg_subscription_rel JOIN pg_stat_subscription ON subid = srsubid
               WHERE subname = :'subscription') THEN false
           ELSE relkind = 'p' OR relkind = 'r' AND pg_relation_size(oid) > 0 END;
