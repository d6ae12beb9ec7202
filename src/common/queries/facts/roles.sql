-- The roles that are copied.  "md5" is null if we cannot read passwords.
--
-- A role that may not read pg_authid cannot even name it, but ts_stat() takes a query as text.
-- Sorted words would make it quadratic.
\ir ../setup.psql
WITH md5 AS MATERIALIZED (
    SELECT word::oid FROM ts_stat(CASE WHEN has_table_privilege('pg_authid', 'SELECT') THEN
        'SELECT oid::text::tsvector FROM pg_authid WHERE rolpassword ~ ''^md5'' ORDER BY hashoid(oid)' END))
SELECT rolname AS name, rolcanlogin AS login, rolcreaterole AND NOT :since_16 AS manages_all,
       array_remove(ARRAY[CASE WHEN rolsuper THEN 'SUPERUSER' END, CASE WHEN rolcreaterole THEN 'CREATEROLE' END,
                          CASE WHEN rolcreatedb THEN 'CREATEDB' END, CASE WHEN rolbypassrls THEN 'BYPASSRLS' END,
                          CASE WHEN rolreplication THEN 'REPLICATION' END], NULL) AS powers,
       ARRAY(SELECT pg_get_userbyid(roleid) FROM pg_auth_members WHERE member = r.oid) AS groups,
       (SELECT min(pg_get_userbyid(member)::text) FROM pg_auth_members WHERE roleid = r.oid) AS member,
       CASE WHEN has_table_privilege('pg_authid', 'SELECT') THEN oid IN (TABLE md5) END AS md5,
       (rolname IN (SELECT rolname FROM :other_sessions s)) IS TRUE AND rolname <> session_user AS connected
FROM :roles r;
