-- What the queries of this folder need to know of the database that theirs is compared with.
\ir ../setup.psql
SELECT ARRAY(SELECT rolname FROM pg_roles WHERE oid NOT IN (SELECT oid FROM :roles r)) AS excluded_roles,
       ARRAY(SELECT extname || ' ' || extversion FROM pg_extension) AS extensions;
