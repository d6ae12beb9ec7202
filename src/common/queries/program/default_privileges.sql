-- The statements that do away with what a dump does not expect, and that put it back: our own
-- role's default privileges, and parked CHECK constraints, which a new partition's must equal.
\ir ../setup.psql
WITH grants AS (
    SELECT d.oid, is_ours,
           concat('ALTER DEFAULT PRIVILEGES',
                  ' IN SCHEMA ' || nullif(defaclnamespace, 0)::regnamespace) AS command,
           CASE defaclobjtype WHEN 'r' THEN 'TABLES' WHEN 'S' THEN 'SEQUENCES' WHEN 'f' THEN 'FUNCTIONS'
               WHEN 'T' THEN 'TYPES' WHEN 'n' THEN 'SCHEMAS' ELSE 'LARGE OBJECTS' END AS objects,
           coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC') AS grantee, privilege_type,
           CASE WHEN is_grantable THEN 'WITH GRANT OPTION' END AS option
    FROM pg_default_acl d, LATERAL (
        VALUES (true, defaclacl),
               (false, CASE defaclnamespace WHEN 0 THEN
                           acldefault(translate(defaclobjtype::text, 'S', 's')::"char", defaclrole) END)
        ) a (is_ours, acl), aclexplode(nullif(acl, '{}'))
    WHERE pg_get_userbyid(defaclrole) = current_user)
SELECT string_agg(CASE WHEN is_ours THEN taking ELSE giving END, ';' ORDER BY NOT is_ours) AS set_aside,
       string_agg(CASE WHEN is_ours THEN giving ELSE taking END, ';' ORDER BY is_ours) AS put_back
FROM grants, format('%s REVOKE ALL ON %s FROM %s', command, objects, grantee) taking,
     format('%s GRANT %s ON %s TO %s %s', command, privilege_type, objects, grantee, option) giving
UNION ALL
SELECT format(statement, oids, 'false'), format(statement, oids, 'true')
FROM (SELECT array_agg(oid) FROM :checks c WHERE is_parked AND conrelid <> 0) p (oids),
     concat('SELECT syncpool_migration.park_checks(%L, %s)') statement
WHERE oids IS NOT NULL;
