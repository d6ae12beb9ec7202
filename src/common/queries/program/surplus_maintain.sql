-- From 17 on, GRANT ALL includes MAINTAIN, which a REVOKE that was written for an older server
-- leaves behind.  These statements take it from each role that has lost any of the others.
\ir ../setup.psql
SELECT format(statement, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END) AS sql
FROM (SELECT relowner, relacl, format('REVOKE MAINTAIN ON %s FROM %%s CASCADE', replace(name, '%', '%%'))
      FROM :relations r WHERE NOT in_extension
      UNION ALL
      SELECT defaclrole, defaclacl,
             replace(concat('ALTER DEFAULT PRIVILEGES FOR ROLE ', defaclrole::regrole,
                            ' IN SCHEMA ' || nullif(defaclnamespace, 0)::regnamespace), '%', '%%')
             || ' REVOKE MAINTAIN ON TABLES FROM %s'
      FROM pg_default_acl WHERE defaclobjtype = 'r') o (owner, acl, statement),
     LATERAL (SELECT grantee FROM aclexplode(acl) WHERE grantee <> owner AND grantor = owner GROUP BY grantee
              HAVING bool_or(privilege_type = 'MAINTAIN') AND count(*) < 8) g;
