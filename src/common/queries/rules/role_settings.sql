-- A session whose setting names what does not exist goes on without that setting.
\ir ../setup.psql
\ir variables.psql
SELECT format('%s of %s names "%s", which the %s lacks', name, whose, needed, :'label') AS problem,
       format('Create it there, or run %s on the %s.', reset, :'other') AS hint,
       name <> 'role' AND EXISTS (SELECT FROM :exclusions x WHERE kind = 'tablespaces') AS is_warning
FROM json_to_recordset(:'facts') AS (name text, needed name, whose text, reset text)
WHERE (name = 'role', needed) NOT IN (SELECT true, rolname FROM pg_roles
                                      UNION ALL SELECT false, spcname FROM pg_tablespace);
