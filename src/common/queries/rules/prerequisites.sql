-- The receiver must have what the schema refers to.
\ir ../setup.psql
\ir variables.psql
WITH needed AS (
    SELECT * FROM json_to_recordset(:'facts') AS (kind text, name name, of_database bool))
SELECT format('%s "%s" is not available on the %s', kind, name, :'label') AS problem,
       CASE kind
           WHEN 'extension' THEN 'Install it on that machine, or leave it out with --exclude-extension.'
           WHEN 'tablespace' THEN 'Create it there, or give --no-tablespaces.'
           ELSE 'Install the locale there, and run pg_import_system_collations(''pg_catalog'') in '
                'the target database.' END AS hint
FROM needed
WHERE (:missing OR NOT of_database)
  AND (kind, name) NOT IN (SELECT 'extension', a.name FROM pg_available_extensions a
                           UNION ALL SELECT 'tablespace', spcname FROM pg_tablespace
                           UNION ALL SELECT 'collation', collname FROM pg_collation)
UNION ALL
-- pg_cron can be created in only one database of a server.
SELECT format('extension "pg_cron" cannot be created in database "%s" on the %s', :'dbname',
              :'label'),
       format('Add pg_cron to shared_preload_libraries there, set cron.database_name = %L, and '
              'restart the server.  Or give --exclude-extension=pg_cron.', :'dbname')
FROM needed JOIN pg_available_extensions USING (name)
WHERE (kind, name) = ('extension', 'pg_cron')
  AND (SELECT setting FROM pg_settings s WHERE s.name = 'cron.database_name')
      IS DISTINCT FROM :'dbname';
