-- The owners of the extensions and of their objects, for give_extensions.sql.
\ir ../setup.psql
SELECT object, rolname FROM :member_owners o;
