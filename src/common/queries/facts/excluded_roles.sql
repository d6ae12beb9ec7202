-- The roles that are left out, and that this server has anyway.
\ir ../setup.psql
SELECT rolname FROM pg_roles WHERE oid NOT IN (SELECT oid FROM :roles r) AND rolname !~ '^pg_';
