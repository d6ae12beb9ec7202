-- The extensions, and their objects, that belong to a role that is no superuser.
\ir ../setup.psql
SELECT extname, NULL AS object, rolname FROM :extensions e JOIN :roles r ON r.oid = extowner WHERE NOT rolsuper
UNION ALL
SELECT NULL, object, rolname FROM :member_owners o WHERE rolname IS NOT NULL;
