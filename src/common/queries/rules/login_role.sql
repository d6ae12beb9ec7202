-- The setting "role" takes our role's privileges from pg_dump and the workers of replication.  The
-- target gets the database's setting only after our checks.
\ir ../setup.psql
\ir variables.psql
SELECT format('role %I becomes role %I as it connects to the %s', session_user, rolname, :'label') AS problem,
       format('Run SET ROLE NONE; ALTER ROLE %I%s SET role = none there.', session_user,
              CASE WHEN NOT :missing THEN format(' IN DATABASE %I', current_database()) END) AS hint
FROM (SELECT value FROM :role_settings s
      WHERE name = 'role' AND (setrole = 0 OR role = session_user) AND (setdatabase = 0 OR NOT :missing)
      ORDER BY setrole DESC, setdatabase DESC LIMIT 1) s JOIN pg_roles ON rolname = value
WHERE rolname <> session_user AND NOT (rolsuper OR rolreplication)
UNION ALL
SELECT format('role %I would become role %I on the target, by the database''s setting', session_user, assumed),
       format('Run ALTER ROLE %I SET role = none there.', session_user)
FROM json_to_recordset(:'facts') f (assumed name, exempt name[])
WHERE :'label' = 'target' AND :with_schema AND session_user <> ALL (exempt) AND NOT EXISTS (
    SELECT FROM :role_settings s WHERE role = session_user AND name = 'role' AND (setdatabase = 0 OR NOT :missing));
