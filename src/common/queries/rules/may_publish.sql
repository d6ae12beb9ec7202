-- What our role needs on the source, if it is no superuser.
\ir ../setup.psql
SELECT problem, hint, is_warning FROM (
    SELECT format('role %I cannot create a publication on the source', current_user),
           format('Run GRANT CREATE ON DATABASE %I TO %I there.', current_database(), current_user),
           false
    WHERE NOT has_database_privilege(current_database(), 'CREATE')
  UNION ALL
    SELECT format('role %I does not own %s tables, among them "%s"', current_user, count(*),
                  min(label)),
           format('Only a table''s owner can publish it.  Run GRANT %s TO %I on the source, or '
                  'leave them out with --exclude-schema or --exclude-table.',
                  relowner::regrole, current_user), false
    FROM :relations r
    WHERE relkind = 'r' AND has_data AND NOT in_extension AND NOT pg_has_role(relowner, 'USAGE')
    GROUP BY relowner
  UNION ALL
    SELECT format('role %I cannot read "%s" on the source', current_user, label),
           CASE WHEN :'since_14' THEN
               format('Grant it SELECT on that and USAGE on the schema, or run GRANT '
                      'pg_read_all_data TO %I.', current_user)
           ELSE 'Grant it SELECT on that and USAGE on the schema.' END, false
    FROM :relations r
    WHERE relkind IN ('r', 'p', 'S', 'm') AND (has_data OR NOT in_extension AND relkind IN ('r', 'p'))
      AND NOT (has_table_privilege(oid, 'SELECT') AND has_schema_privilege(relnamespace, 'USAGE'))
  UNION ALL
    SELECT format('row-level security hides rows of table "%s"', label),
           format('Run ALTER ROLE %I BYPASSRLS on the source.', current_user), false
    FROM :relations r WHERE relkind = 'r' AND has_data AND row_security_active(oid)
  UNION ALL
    SELECT format('role %I cannot read %s large objects', current_user, count(*)),
           format('Run GRANT %s TO %I on the source, or grant SELECT on each.', lomowner::regrole,
                  current_user), false
    FROM pg_largeobject_metadata
    WHERE NOT pg_has_role(lomowner, 'USAGE')
      AND NOT EXISTS (SELECT FROM aclexplode(lomacl) WHERE privilege_type = 'SELECT'
                      AND (grantee = 0 OR pg_has_role(grantee, 'USAGE')))
    GROUP BY lomowner
  UNION ALL
    SELECT format('the options of the user mapping for %s on server "%s" cannot be read', usename,
                  srvname),
           'Set them on the target with ALTER USER MAPPING.', true
    FROM pg_user_mappings WHERE umoptions IS NULL
) f (problem, hint, is_warning)
WHERE current_setting('is_superuser') = 'off';
