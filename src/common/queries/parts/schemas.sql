-- The application's schemas, without those that are ours or left out.
(SELECT * FROM pg_namespace
 WHERE nspname !~ '^(pg_|syncpool(_|$)|information_schema$)'
   AND nspname !~ ALL (ARRAY(SELECT name FROM :exclusions x WHERE kind = 'schema')))
