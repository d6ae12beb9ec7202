-- The OIDs of the schemas in which the application may have objects.
(SELECT oid FROM :schemas s UNION ALL SELECT 'pg_catalog'::regnamespace::oid)
