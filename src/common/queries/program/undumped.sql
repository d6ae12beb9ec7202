-- Statements that do to a new database what has been done here to the objects of initdb that a
-- dump takes for granted.  The target's version may lack one of those.
\ir ../setup.psql
SELECT 'DROP SCHEMA public' AS statement WHERE to_regnamespace('public') IS NULL
UNION ALL
SELECT 'COMMENT ON SCHEMA public IS NULL' FROM pg_namespace
WHERE nspname = 'public' AND obj_description(oid, 'pg_namespace') IS NULL
UNION ALL
SELECT format('REVOKE ALL ON %s FROM PUBLIC', object) || concat((
           SELECT string_agg(format('; GRANT %s ON %s TO %s%s', privilege_type, object,
                                    coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC'),
                                    CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END), '')
           FROM aclexplode(nullif(acl, '{}'))
           WHERE grantee <> owner AND grantor = owner AND (grantee < 16384 OR grantee IN (SELECT oid FROM :roles r))))
FROM (SELECT 'LANGUAGE sql', lanacl, lanowner, acldefault('l', lanowner) FROM pg_language WHERE lanname = 'sql'
      UNION ALL
      SELECT 'SCHEMA information_schema', nspacl, nspowner,
             acldefault('n', nspowner) || makeaclitem(0, nspowner, 'USAGE', false)
      FROM pg_namespace WHERE nspname = 'information_schema'
      UNION ALL
      SELECT oid::regclass::text, relacl, relowner,
             acldefault('r', relowner) || makeaclitem(0, relowner, 'SELECT', false)
      FROM pg_class WHERE relnamespace = to_regnamespace('information_schema')
      UNION ALL
      SELECT 'FUNCTION ' || oid::regprocedure, proacl, proowner, acldefault('f', proowner)
      FROM pg_proc WHERE pronamespace = to_regnamespace('information_schema')) o (object, acl, owner, initial)
WHERE acl <> initial;
