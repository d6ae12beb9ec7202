-- The database itself, roles, settings and tablespaces.  model.h describes the result.
\ir ../setup.psql
\if :{?reads_passwords} \else \set reads_passwords false \endif
-- A role is in use if it owns or was granted something in this database, has a setting or a
-- session there, or is a member of such a role.
WITH RECURSIVE used (role) AS (
    SELECT refobjid FROM pg_shdepend
    WHERE refclassid = 'pg_authid'::regclass
      AND (dbid = :this_database OR (classid = 'pg_database'::regclass AND objid = :this_database))
    UNION SELECT setrole FROM pg_db_role_setting WHERE setdatabase = :this_database
    UNION SELECT usesysid FROM pg_stat_activity
          WHERE datid = :this_database AND usesysid >= 16384 AND usename <> session_user
    UNION SELECT member FROM used, pg_auth_members WHERE roleid = role),
roles AS MATERIALIZED (SELECT '1260/' || oid AS id, * FROM :roles r),

-- From 16 on, each grantor has a grant of its own, which goes with the grantor's ADMIN OPTION.
-- A role's creator gets one that only lets it administer the role, as CREATEROLE did before.
memberships AS MATERIALIZED (
    SELECT member, roleid, concat_ws(' ', roleid::regrole,
               CASE WHEN bool_or(admin_option) THEN 'ADMIN' END,
               CASE WHEN NOT bool_or(coalesce((j -> 'inherit_option')::bool, rolinherit))
                    THEN 'NOINHERIT' END,
               CASE WHEN NOT bool_or((j -> 'set_option')::bool) THEN 'NOSET' END,
               'GRANTED BY ' || by::regrole) AS membership
    FROM pg_auth_members m, to_jsonb(m) j,
         LATERAL (SELECT rolinherit, rolcreaterole FROM pg_roles WHERE oid = member OFFSET 0) r,
         LATERAL (SELECT CASE WHEN :'older'::int >= 160000 AND grantor >= 16384
                               AND grantor IN (SELECT oid FROM roles) THEN grantor END) g (by)
    WHERE (roleid IN (SELECT oid FROM roles) OR pg_get_userbyid(roleid) ~ '^pg_') IS TRUE
      AND (:'older'::int < 160000 AND rolcreaterole AND j @> '{"inherit_option": false, "set_option": false}') IS FALSE
    GROUP BY member, roleid, by)

-- The two databases need not have the same name.
SELECT v.id, NULL AS parent, 'database' AS kind, v.object, v.definition, v.owner, NULL AS note
FROM pg_database d, to_jsonb(d) j, LATERAL (VALUES
    ('1262/' || oid, '', 'DATABASE', datdba::regrole::text),
    (NULL, 'encoding', pg_encoding_to_char(encoding)::text, NULL),
    (NULL, 'locale', :locale, NULL),
    (NULL, 'template', datistemplate::text, NULL),
    (NULL, 'option ALLOW_CONNECTIONS', CASE WHEN NOT datallowconn THEN 'false' END, NULL),
    (NULL, 'connection limit', datconnlimit::text, NULL)) v (id, object, definition, owner)
WHERE oid = :this_database

-- A migration fences the database with default_transaction_read_only.
UNION ALL
SELECT NULL, '1260/' || nullif(setrole, 0), 'setting',
       concat_ws(' ', name, 'for role ' || nullif(setrole, 0)::regrole,
                 CASE WHEN setdatabase = 0 THEN 'in all databases' END),
       CASE WHEN setting ~* '(passw|secret|token|key|conninfo|://)'
            THEN 'digest ' || left(encode(sha256(convert_to(value, 'UTF8')), 'hex'), 16)
            WHEN name IN ('search_path', 'temp_tablespaces', 'session_preload_libraries',
                          'local_preload_libraries')
            THEN regexp_replace(value, '(?<=^|, )"([a-z_]+)"(?=,|$)', '\1', 'g')
            ELSE value END, NULL, NULL
FROM pg_db_role_setting, unnest(setconfig) setting, lower(split_part(setting, '=', 1)) name,
     substr(setting, strpos(setting, '=') + 1) value
WHERE setdatabase IN (0, :this_database)
  AND NOT :is_fence_setting

UNION ALL
SELECT id, NULL, 'role', quote_ident(rolname),
       concat_ws(' ', CASE WHEN rolcanlogin THEN 'LOGIN' ELSE 'NOLOGIN' END,
           CASE WHEN rolsuper THEN 'SUPERUSER' END, CASE WHEN rolcreatedb THEN 'CREATEDB' END,
           CASE WHEN rolcreaterole THEN 'CREATEROLE' END, CASE WHEN rolreplication THEN 'REPLICATION' END,
           CASE WHEN rolbypassrls THEN 'BYPASSRLS' END, CASE WHEN NOT rolinherit THEN 'NOINHERIT' END,
           'CONNECTION LIMIT ' || nullif(rolconnlimit, -1),
           'VALID UNTIL ' || quote_literal(nullif(rolvaliduntil, 'infinity')), 'IN ROLE ' || groups,

           -- A client logs in by these bytes, whatever the database's encoding.
           CASE WHEN rolname ~ '[^ -~]' THEN 'SPELLED ' || encode(convert_to(rolname, getdatabaseencoding()), 'hex') END),
       NULL,
       CASE WHEN oid IN (TABLE used) THEN NULL WHEN rolname = session_user THEN 'connected'
            ELSE 'unused' END
FROM roles LEFT JOIN (
    SELECT member, string_agg(membership, ', ' ORDER BY replace(membership, '"', '') COLLATE "C")
    FROM memberships GROUP BY member) m (member, groups) ON member = oid

-- These are in the member's definition, and are listed for a member that one side lacks.
UNION ALL
SELECT DISTINCT NULL, '1260/' || member, 'membership', roleid::regrole || ' to ' || member::regrole,
       roleid::regrole::text, NULL, 'optional'
FROM memberships

-- No dump has these.
UNION ALL
SELECT NULL, NULL, 'privileges', 'role ' || member::regrole,
       string_agg(membership, ', ' ORDER BY replace(membership, '"', '') COLLATE "C"), NULL, NULL
FROM memberships
WHERE pg_get_userbyid(member) ~ '^pg_' AND (member <> 'pg_monitor'::regrole OR pg_get_userbyid(roleid)
      NOT IN ('pg_read_all_settings', 'pg_read_all_stats', 'pg_stat_scan_tables'))
GROUP BY member

\if :reads_passwords
UNION ALL
SELECT NULL, '1260/' || oid, 'password', quote_ident(rolname),
       coalesce('digest ' || left(encode(sha256(convert_to(rolpassword, 'UTF8')), 'hex'), 16), 'none'),
       NULL, 'optional'
FROM pg_authid
\endif

-- Where a tablespace is on disk is each server's own business.
UNION ALL
SELECT v.*
FROM pg_tablespace t, (SELECT oid, dattablespace FROM pg_database) d (dbid), LATERAL (VALUES
    (t.tableoid || '/' || oid, NULL, 'tablespace', quote_ident(spcname),
     (SELECT concat_ws(' ', 'TABLESPACE', string_agg(x, ', ' ORDER BY x COLLATE "C"))
      FROM unnest(spcoptions) x), spcowner::regrole::text, 'optional'),
    (NULL, '1262/' || dbid, 'tablespace', NULL,
     CASE WHEN oid = dattablespace THEN quote_ident(spcname) END, NULL, NULL)) v
WHERE dbid = :this_database AND oid >= 16384
  AND (oid = dattablespace OR oid IN (SELECT reltablespace FROM pg_class))
  AND NOT EXISTS (SELECT FROM :exclusions x WHERE kind = 'tablespaces');
