-- A role that the receiver has of its own stays as it is, and must not make others stronger.
\ir ../setup.psql
\ir variables.psql
SELECT format('role "%s" exists on the %s with %s, which it lacks on the %s%s', name, :'label', more, :'other',
              ', where "' || member || '" is its member') AS problem,
       format('It gets all that belongs to its namesake.  To keep them apart, run ALTER ROLE %I RENAME TO %I on '
              'either server.', name, left(name, 50) || '_renamed') AS hint,
       member IS NULL AS is_warning
FROM json_to_recordset(:'facts') AS f (name name, powers text[], groups name[], member text)
JOIN pg_roles r ON rolname = name, LATERAL (
    SELECT string_agg(power, ', ') FROM (
        SELECT power FROM (VALUES (rolsuper, 'SUPERUSER'), (rolcreaterole, 'CREATEROLE'), (rolcreatedb, 'CREATEDB'),
                                  (rolbypassrls, 'BYPASSRLS'), (rolreplication, 'REPLICATION')) p (has, power)
        WHERE has AND power <> ALL (powers)
        UNION ALL
        SELECT format('membership in "%s"', pg_get_userbyid(roleid)) FROM pg_auth_members m
        WHERE m.member = r.oid AND pg_get_userbyid(roleid) <> ALL (groups)) p) p (more)
WHERE :with_schema AND more IS NOT NULL AND 'SUPERUSER' <> ALL (powers)

-- A membership that this server lacks may have been revoked for the sake of a database that is in use.
UNION ALL
SELECT format('role "%s" would become a member of "%s", which has privileges in database "%s" on the %s', name,
              g.rolname, datname, :'label'),
       'Grant that there yourself, revoke it on the source, or leave the role out with --exclude-role.', false
FROM json_to_recordset(:'facts') AS f (name name, groups name[]) JOIN :roles g ON g.rolname = ANY (groups),
     LATERAL (SELECT min(datname::text) FROM pg_shdepend JOIN pg_database d ON d.oid = dbid
              WHERE (refclassid, refobjid) = ('pg_authid'::regclass, g.oid) AND datconnlimit <> 0
                AND NOT datistemplate AND datname <> :'dbname') d (datname)
WHERE :with_schema AND datname IS NOT NULL
  AND NOT EXISTS (SELECT FROM pg_auth_members m JOIN pg_roles r ON r.oid = m.member
                  WHERE roleid = g.oid AND r.rolname = name)

-- An earlier migration may have left one behind, which has been dropped on the sender since.
UNION ALL
SELECT format('roles that the %s lacks can log in on the %s: %s', :'other', :'label',
              string_agg(quote_ident(rolname), ', ' ORDER BY rolname)),
       'They stay as they are.  Drop those that are not wanted.', true
FROM :roles r
WHERE rolcanlogin AND oid <> 10 AND rolname <> session_user
  AND rolname NOT IN (SELECT name FROM json_to_recordset(:'facts') AS f (name name))
HAVING count(*) > 0;
