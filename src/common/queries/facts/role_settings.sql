-- The tablespaces and roles that settings name, except for roles that are copied.
\ir ../setup.psql
SELECT name, needed, coalesce('role "' || role || '"', 'all roles') AS whose,
       format('%s%s RESET %I', command,
              CASE WHEN setdatabase <> 0 THEN format(' IN DATABASE %I', current_database()) END, name) AS reset
FROM :role_settings s, unnest(coalesce(elements, ARRAY[value])) needed
WHERE name IN ('default_tablespace', 'temp_tablespaces') AND needed IN (SELECT spcname FROM pg_tablespace)
   OR name = 'role' AND needed IN (SELECT rolname FROM pg_roles EXCEPT SELECT rolname FROM :roles r);
