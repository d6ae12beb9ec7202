-- The extensions that belong to a role that is no superuser.
\ir ../setup.psql
SELECT extname, rolname FROM :extensions e JOIN :roles r ON r.oid = extowner WHERE NOT rolsuper;
