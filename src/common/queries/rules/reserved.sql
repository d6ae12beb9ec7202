-- What is named like the migration's own objects would be neither copied nor compared.
\ir ../setup.psql
WITH ours AS (SELECT p.oid FROM pg_proc p JOIN pg_namespace n ON n.oid = pronamespace
              WHERE nspname IN ('syncpool', 'syncpool_migration'))
SELECT format('%s on the %s has a name that is reserved for pg_syncpool', object, :'label') AS problem,
       'Give it a name that does not begin with "syncpool".' AS hint
FROM (SELECT format('schema "%s"', nspname) FROM pg_namespace
      WHERE nspname ~ '^syncpool(_|$)' AND nspname <> 'syncpool_migration'
        AND (nspname <> 'syncpool' OR NOT EXISTS (SELECT FROM pg_extension WHERE extname = 'pg_syncpool'))
        AND nspname !~ ALL (ARRAY(SELECT name FROM :exclusions x WHERE kind = 'schema'))
      UNION ALL
      SELECT format('trigger "%s" of table %s', tgname, tgrelid::regclass) FROM pg_trigger
      WHERE tgname ~ '^syncpool_' AND tgfoid NOT IN (TABLE ours) AND tgrelid IN (SELECT oid FROM :relations r)
      UNION ALL
      SELECT format('event trigger "%s"', evtname) FROM pg_event_trigger
      WHERE evtname ~ '^syncpool_' AND evtfoid NOT IN (TABLE ours)) o (object);
