-- What is true of roles and of the database, with the statement that makes each property so on
-- the receiving server ("make"), and the one that takes it away on this one ("undo").
--
-- A property belongs to "holder", as globals/roles.sql names it.  "group" is that of a membership.
-- "make" also serves where the key exists with another value.
\ir ../setup.psql
\if :{?reads_passwords} \else \set reads_passwords false \endif
\if :{?database} \else \set database :DBNAME \endif
\if :{?tablespaces} \else \set tablespaces {} \endif
\if :{?by_grantor} \else \set by_grantor :since_16 \endif
\if :{?to_since_16} \else \set to_since_16 :since_16 \endif
\if :{?to_superuser} \else \set to_superuser true \endif
SET LOCAL quote_all_identifiers = on;
WITH roles AS MATERIALIZED :roles,
known AS MATERIALIZED (
    SELECT oid FROM roles UNION SELECT oid FROM pg_roles WHERE rolname ~ '^pg_' OR oid = 10 UNION SELECT 0),
this AS (SELECT * FROM pg_database WHERE oid = :this_database),
tablespaces AS (SELECT * FROM pg_tablespace WHERE spcname = ANY (:'tablespaces')),

-- Before 16 there is one grant for each member, and it has one option.
memberships AS (
    SELECT pg_get_userbyid(roleid) AS "group", pg_get_userbyid(member) AS member, min(grantor) AS grantor,
           bool_or(admin_option) AS admin, bool_or(coalesce((j -> 'set_option')::bool, true)) AS set,
           bool_or(coalesce((j -> 'inherit_option')::bool, rolinherit)) AS inherit, rolinherit
    FROM pg_auth_members m, to_jsonb(m) j,
         LATERAL (SELECT rolinherit FROM pg_roles WHERE oid = member OFFSET 0) r
    WHERE (roleid IN (TABLE known) AND member IN (TABLE known)) IS TRUE
    GROUP BY roleid, m.member, rolinherit, CASE WHEN :by_grantor THEN grantor END),

-- A parameter's owner is the bootstrap superuser.
acls (object, label, owner, acl, holder) AS (
    SELECT format('DATABASE %I', :'database'), 'the database', datdba,
           coalesce(datacl, acldefault('d', datdba)), 'none' FROM this
    UNION ALL
    SELECT format('TABLESPACE %I', spcname), format('tablespace %I', spcname), spcowner, spcacl, NULL
    FROM tablespaces
\if :since_15
    UNION ALL
    SELECT format('PARAMETER %I', parname), format('parameter %I', parname), 10, paracl, NULL
    FROM pg_parameter_acl
\endif
    ),
properties (kind, holder, "group", key, value, make, undo, position, loads) AS (
    SELECT 'attribute', rolname::text, NULL::text, format('%s of role %I', attribute, rolname), value,
           format('ALTER ROLE %I %s %s', rolname, attribute, value),
           format('ALTER ROLE %I ', rolname) || opposite, 0::bigint, NULL::text
    FROM roles, LATERAL (VALUES
        (rolsuper, 'SUPERUSER', '', 'NOSUPERUSER'), (NOT rolinherit, 'NOINHERIT', '', 'INHERIT'),
        (rolcreaterole, 'CREATEROLE', '', 'NOCREATEROLE'), (rolcreatedb, 'CREATEDB', '', 'NOCREATEDB'),
        (rolcanlogin, 'LOGIN', '', 'NOLOGIN'), (rolreplication, 'REPLICATION', '', 'NOREPLICATION'),
        (rolbypassrls, 'BYPASSRLS', '', 'NOBYPASSRLS'),
        (rolconnlimit <> -1, 'CONNECTION LIMIT', rolconnlimit::text, 'CONNECTION LIMIT -1'),
        (rolvaliduntil IS NOT NULL, 'VALID UNTIL', quote_literal(rolvaliduntil),
         CASE WHEN rolvaliduntil <> 'infinity' THEN 'VALID UNTIL ''infinity''' END))
        a (applies, attribute, value, opposite)
    WHERE applies
\if :reads_passwords
  UNION ALL
    SELECT 'password', rolname, NULL, format('the password of role %I', rolname), rolpassword,
           format('ALTER ROLE %I PASSWORD %L', rolname, rolpassword),
           format('ALTER ROLE %I PASSWORD NULL', rolname), 0, NULL
    FROM pg_authid WHERE rolpassword IS NOT NULL
\endif
  UNION ALL
    -- An older server must not get a membership that gives more than the original.
    SELECT 'membership', member, "group",
           format('the membership of role %I in %I', member, "group") || CASE WHEN :by_grantor THEN by ELSE '' END,
           concat(admin, set, CASE WHEN :to_since_16 THEN inherit ELSE inherit = rolinherit END),
           CASE WHEN :to_since_16 THEN
                    format('GRANT %I TO %I WITH ADMIN %s, INHERIT %s, SET %s%s', "group", member, admin::text,
                           inherit::text, set::text, by)
                WHEN set AND (inherit OR NOT rolinherit) THEN
                    format('REVOKE %1$I FROM %2$I; GRANT %1$I TO %2$I %3$s%4$s', "group", member,
                           CASE WHEN admin THEN 'WITH ADMIN OPTION' END, by) END,
           format('REVOKE %I FROM %I%s CASCADE', "group", member, CASE WHEN :since_16 THEN by END), 0, NULL
    FROM memberships, concat(CASE WHEN grantor <> 10 AND (grantor IN (TABLE known)) IS TRUE
                                   AND (:by_grantor OR :to_superuser AND NOT :to_since_16)
                                  THEN format(' GRANTED BY %I', pg_get_userbyid(grantor)) END) by
  UNION ALL
    -- The fence has its own say about one setting.
    SELECT 'setting', CASE WHEN setdatabase <> 0 THEN 'none' ELSE coalesce(role, 'public') END, NULL,
           format('setting %I%s%s', lower(name), ' of role ' || quote_ident(role),
                  CASE WHEN setdatabase = 0 THEN ' in all databases' END), literal,
           format('%s%s SET %I = %s', command, place, name, literal),
           format('%s%s RESET %I', command, place, name), position, loads
    FROM :role_settings s, concat(CASE WHEN setdatabase <> 0 THEN format(' IN DATABASE %I', :'database') END) place
    WHERE NOT :is_fence_setting
  UNION ALL
    SELECT 'privilege', coalesce(holder, regexp_replace(grantee_name, '^pg_.*', 'public')), NULL,
           format('privilege %s on %s for %I%s%s', privilege_type, label, grantee_name, option,
                  ' from ' || quote_ident(by)), '',
           concat(become, format('GRANT %s ON %s TO %I%s; RESET ROLE', privilege_type, object, grantee_name, option)),
           concat(become, format('REVOKE %s ON %s FROM %I CASCADE; RESET ROLE', privilege_type, object, grantee_name)),
           ordinality, NULL
    FROM acls, aclexplode(acl) WITH ORDINALITY,
         coalesce(pg_get_userbyid(nullif(grantee, 0))::text, 'public') grantee_name,
         concat(CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END) option,
         CAST(CASE WHEN grantor <> owner AND (grantor IN (TABLE known)) IS TRUE
                   THEN pg_get_userbyid(grantor) END AS text) by,
         concat('SET LOCAL ROLE ' || quote_ident(by) || '; ') become
    WHERE (grantee IN (TABLE known)) IS TRUE AND (grantee <> owner OR holder IS NOT NULL)
  UNION ALL
    SELECT 'owner', coalesce(holder, pg_get_userbyid(owner)), NULL, 'the owner of ' || label,
           pg_get_userbyid(owner), format('ALTER %s OWNER TO %I', object, pg_get_userbyid(owner)), NULL, -1, NULL
    FROM acls WHERE object !~ '^PARAMETER' AND (owner IN (TABLE known)) IS TRUE
  UNION ALL
    SELECT 'option', 'public', NULL, format('%s of tablespace %I', option_name, spcname), option_value,
           format('ALTER TABLESPACE %I SET (%I = %L)', spcname, option_name, option_value), NULL, 0, NULL
    FROM tablespaces, pg_options_to_table(spcoptions)
  UNION ALL
    SELECT 'option', 'none', NULL, 'IS_TEMPLATE of the database', '',
           format('ALTER DATABASE %I IS_TEMPLATE true', :'database'),
           format('ALTER DATABASE %I IS_TEMPLATE false', :'database'), 0, NULL
    FROM this WHERE datistemplate
  UNION ALL
    SELECT 'comment', coalesce(role, 'none'), NULL,
           format('%s on %s', command, coalesce('role ' || quote_ident(role), 'the database')), text,
           format('%s ON %s IS %L', command, object, text), format('%s ON %s IS NULL', command, object), 0, NULL
    FROM (SELECT classoid, objoid, 'COMMENT', description FROM pg_shdescription
          UNION ALL SELECT classoid, objoid, format('SECURITY LABEL FOR %I', provider), label FROM pg_shseclabel)
         c (class, oid, command, text),
         CAST(CASE class WHEN 'pg_authid'::regclass THEN pg_get_userbyid(oid) END AS text) role,
         coalesce('ROLE ' || quote_ident(role), format('DATABASE %I', :'database')) object
    WHERE role IS NOT NULL OR class = 'pg_database'::regclass AND oid = :this_database)
SELECT key COLLATE "C", kind, holder, "group", value, make, undo, position, loads FROM properties ORDER BY 1;
