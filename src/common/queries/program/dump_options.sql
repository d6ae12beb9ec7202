-- The options of pg_dump for the scope, then a null, and what reading its script depends on.
\ir ../setup.psql
SELECT option, EXISTS (SELECT FROM :exclusions x WHERE kind = 'tablespaces') AS no_tablespaces,
       (SELECT reset_val FROM pg_settings WHERE name = 'lc_monetary' AND :has_money) AS lc_monetary
FROM (SELECT format('--exclude-%s=%s', kind, pattern) FROM :exclusions x
      WHERE kind IN ('schema', 'table')
      UNION ALL SELECT NULL) o (option)
ORDER BY 1;
