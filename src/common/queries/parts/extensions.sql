-- The application's extensions, without those that are left out.
(SELECT * FROM pg_extension
 WHERE extname <> 'pg_syncpool'
   AND extname !~ ALL (ARRAY(SELECT name FROM :exclusions x WHERE kind = 'extension')))
