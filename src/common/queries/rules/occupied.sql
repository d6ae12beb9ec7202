-- What the target database has before the first run.
\ir ../setup.psql
\ir variables.psql
SELECT problem, hint, is_warning FROM (
    SELECT format('the target database is not empty: it has "%s"', min(label)),
           'Use a new database, or --no-schema if you have created the schema yourself.', false
    FROM :relations r WHERE :with_schema AND relkind NOT IN ('i', 'I') AND NOT in_extension
    HAVING count(*) > 0
  UNION ALL
    SELECT 'the target database has large objects', 'Remove them, or use a new database.', false
    WHERE EXISTS (SELECT FROM pg_largeobject_metadata)
  UNION ALL
    SELECT DISTINCT format('role "%s" has sessions in the target database', rolname),
           'migrate ends them.  Until the switchover only superusers can connect.', true
    FROM :other_sessions s WHERE NOT rolsuper
) f (problem, hint, is_warning)
WHERE NOT :missing
UNION ALL
SELECT format('database "%s" does not exist on the target', :'dbname'),
       'Create it with its schema, or leave out --no-schema.', false
WHERE :missing AND NOT :with_schema;
