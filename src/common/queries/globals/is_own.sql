-- Whether a role is this server's own (see globals.c).  It "is_apart" if it also has neither a
-- setting for this database nor another user's role.
\ir ../setup.psql
\if :{?twins} \else \set twins [] \endif
\if :{?role} \else \set role :USER \endif
SELECT count(*) > 0 AS is_own,
       bool_or(r.oid NOT IN (SELECT member FROM pg_auth_members WHERE roleid >= 16384)
               AND r.oid NOT IN (SELECT setrole FROM pg_db_role_setting
                                 WHERE setdatabase = :this_database)) IS TRUE AS is_apart
FROM json_array_elements(:'twins') twin, pg_roles r
WHERE rolname = :'role' AND (twin ->> 0)::oid = r.oid AND twin ->> 1 = '0';
