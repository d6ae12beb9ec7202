-- The roles that a migration copies, and two names that no role can have: "public" for what is
-- set for everybody on the server, and "none" for the database.
--
-- "version" changes with the password.  "vital" marks those that our own access rests on.
\ir ../setup.psql
\if :{?reads_passwords} \else \set reads_passwords false \endif
SELECT rolname::text COLLATE "C" AS name, oid, oid = 10 OR rolname IN (session_user, current_user) AS vital,
       rolsuper AS superuser,
\if :reads_passwords
       (SELECT xmin::text FROM pg_authid a WHERE a.oid = r.oid) AS version
\else
       '0' AS version
\endif
FROM :roles r
UNION ALL VALUES ('public', 1::oid, false, false, '0'), ('none', 2, false, false, '0')
ORDER BY 1;
