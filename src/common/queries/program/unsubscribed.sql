-- Those of the named tables that are not in our subscription yet.
\ir ../setup.psql
SELECT oid AS relid FROM :relations r
WHERE relkind IN ('r', 'p') AND name IN (SELECT json_array_elements_text(:'facts') COLLATE "C")
  AND oid NOT IN (SELECT srrelid FROM pg_subscription_rel JOIN pg_stat_subscription ON subid = srsubid
                  WHERE subname = :'subscription');
