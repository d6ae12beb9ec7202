-- The application's extensions, without those that are left out or in a schema that is.
(SELECT * FROM pg_extension
 WHERE extname <> 'pg_syncpool'
   AND extname !~ ALL (ARRAY(SELECT name FROM :exclusions x WHERE kind = 'extension'))
   AND extnamespace NOT IN (SELECT n.oid FROM :exclusions x JOIN pg_namespace n ON nspname ~ name
                            WHERE kind = 'schema' AND nspname <> 'pg_catalog'))
