-- The role that the database gives to each session, unless that is a superuser, and the logins
-- that are exempt by a setting of their own in it, or will be after the rule's hint.
\ir ../setup.psql
SELECT value AS assumed,
       ARRAY(SELECT role FROM :role_settings o WHERE name = 'role' AND setrole <> 0 AND setdatabase <> 0
             UNION SELECT session_user WHERE NOT EXISTS (
                 SELECT FROM :role_settings o WHERE name = 'role' AND role = session_user)) AS exempt
FROM :role_settings s JOIN pg_roles ON rolname = value AND NOT rolsuper
WHERE name = 'role' AND setrole = 0;
