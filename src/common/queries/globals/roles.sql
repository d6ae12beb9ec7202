-- The roles that a migration copies, and two names that no role can have: "public" for what is
-- set for everybody on the server, and "none" for the database.
--
-- "version" changes with the role's attributes, password, memberships, settings, and privileges on
-- parameters and tablespaces.  "vital" marks those that our own access rests on.  "elsewhere" marks those
-- that another open database of this server uses; for "public" it says whether there is any such
-- database, but for a postgres in which no role has anything.
\ir ../setup.psql
\if :{?reads_passwords} \else \set reads_passwords false \endif
WITH RECURSIVE others AS MATERIALIZED (
    SELECT oid, datname FROM pg_database WHERE oid <> :this_database AND NOT datistemplate AND datconnlimit <> 0),
used (role) AS (
    SELECT refobjid FROM pg_shdepend
    WHERE refclassid = 'pg_authid'::regclass
      AND CASE classid WHEN 'pg_database'::regclass THEN objid ELSE dbid END IN (SELECT oid FROM others)
    UNION SELECT member FROM used, pg_auth_members WHERE roleid = role),
granted (role, privileges) AS MATERIALIZED (
    SELECT CASE WHEN pg_get_userbyid(grantee) ~ '^pg_' THEN 0 ELSE grantee END, sum(hashtext(concat(name, e)))
    FROM (SELECT spcname::text, spcacl FROM pg_tablespace
\if :since_15
          UNION ALL SELECT parname, paracl FROM pg_parameter_acl
\endif
         ) a (name, acl), aclexplode(acl) e
    GROUP BY 1)
SELECT rolname::text COLLATE "C" AS name, oid, oid = 10 OR rolname IN (session_user, current_user) AS vital,
       rolsuper AS superuser, oid IN (TABLE used) AS elsewhere,
       hashtext(concat(r, (SELECT privileges FROM granted WHERE role = r.oid),
\if :reads_passwords
           (SELECT xmin FROM pg_authid a WHERE a.oid = r.oid),
\endif
           (SELECT sum(xmin::text::bigint) FROM pg_auth_members WHERE member = r.oid)))::bigint & 2147483647 AS version
FROM :roles r
UNION ALL VALUES ('public', 1::oid, false, false,
                  EXISTS (SELECT FROM others WHERE datname <> 'postgres' OR oid IN (SELECT dbid FROM pg_shdepend)),
                  hashtext(concat((SELECT privileges FROM granted WHERE role = 0),
                                  (SELECT setconfig FROM pg_db_role_setting WHERE (setdatabase, setrole) = (0, 0))))
                  & 2147483647 | 1),
                 ('none', 2, false, false, false, 0)
ORDER BY 1;
