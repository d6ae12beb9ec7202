-- The options of pg_dump for the scope, and then a null.  pg_dump locks all tables at once,
-- which must not fill the application's lock table.
\ir ../setup.psql
SELECT option, EXISTS (SELECT FROM :exclusions x WHERE kind = 'tablespaces') AS no_tablespaces,
       (SELECT count(*) FROM :relations r WHERE relkind IN ('r', 'p'))
           <= (SELECT room FROM :lock_room l) AS may_lock
FROM (SELECT format('--exclude-%s=%s', kind, pattern) FROM :exclusions x
      WHERE kind IN ('schema', 'table')
      UNION ALL SELECT NULL) o (option)
ORDER BY 1;
