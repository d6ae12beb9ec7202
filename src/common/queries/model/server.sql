-- What model.c needs to know before it runs the other queries of this folder.
\ir ../setup.psql
SELECT has_table_privilege('pg_authid', 'SELECT') AS reads_passwords,
       current_setting('is_superuser')::bool AS is_superuser,
       EXISTS (SELECT FROM pg_extension WHERE extname = 'pg_syncpool') AS has_pool,

       -- Printing a query locks its relations until the transaction ends.
       (SELECT count(DISTINCT (classid, objid, refobjid)) FROM pg_depend
        WHERE classid IN ('pg_rewrite'::regclass, 'pg_policy'::regclass, 'pg_proc'::regclass)
          AND refclassid = 'pg_class'::regclass AND objid >= 16384) AS locks,

       -- All names of settings, between spaces, if this role may see them all.
       (SELECT ' role seed session_authorization ' || string_agg(lower(name), ' ') || ' '
        FROM pg_settings WHERE pg_has_role('pg_read_all_settings', 'USAGE')) AS parameters;
