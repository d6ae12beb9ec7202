-- Privileges, comments and the like, of objects of any kind.  model.h describes the result.
\ir ../setup.psql
WITH acls (class, oid, sub, acl, type, owner) AS (
    SELECT tableoid, oid, 0, relacl, CASE relkind WHEN 'S' THEN 's' ELSE 'r' END, relowner FROM pg_class
    UNION ALL SELECT 'pg_class'::regclass, attrelid, attnum, attacl, 'c',
                     (SELECT relowner FROM pg_class WHERE oid = attrelid)
              FROM pg_attribute WHERE attacl IS NOT NULL AND NOT attisdropped
    UNION ALL SELECT tableoid, oid, 0, proacl, 'f', proowner FROM pg_proc
    UNION ALL SELECT tableoid, oid, 0, typacl, 'T', typowner FROM pg_type
    UNION ALL SELECT tableoid, oid, 0, nspacl, 'n', nspowner FROM pg_namespace
    UNION ALL SELECT tableoid, oid, 0, lanacl, 'l', lanowner FROM pg_language
    UNION ALL SELECT tableoid, oid, 0, fdwacl, 'F', fdwowner FROM pg_foreign_data_wrapper
    UNION ALL SELECT tableoid, oid, 0, srvacl, 'S', srvowner FROM pg_foreign_server
    UNION ALL SELECT tableoid, oid, 0, spcacl, 't', spcowner FROM pg_tablespace
    UNION ALL SELECT tableoid, oid, 0, datacl, 'd', datdba FROM pg_database WHERE oid = :this_database),

-- The model has no row for an object of the server's or an extension's, a system column, or a type or
-- function that comes with another object, so its privileges have a name of their own.
-- They are measured against those that it was installed with, but for what users' roles got then:
-- that comes from the default privileges of the day, and no dump has it.  Those may have named any
-- role, so where both servers have the same version of an extension, all its privileges count.
--
-- Privileges of a role that is left out count where a dump restores them, if the other server has it.
privileges (parent, kind, object, acl, base, owner, restored) AS (
    SELECT CASE WHEN NOT installed THEN concat_ws('/', class, oid, nullif(sub, 0)) END, 'privileges',
           CASE WHEN installed THEN
               (SELECT i.type || ' ' || identity FROM pg_identify_object(class, oid, sub) i
                WHERE schema IS NULL OR to_regnamespace(schema) IN :namespaces
                   OR schema = 'information_schema' AND (class <> 'pg_class'::regclass OR sub <> 0)) END,
           acl, coalesce(CASE WHEN installed AND NOT EXISTS (
                                  SELECT FROM pg_depend d JOIN pg_extension e ON e.oid = refobjid
                                  WHERE (classid, objid, deptype) = (class, acls.oid, 'e') AND objid >= 16384
                                    AND extname || ' ' || extversion = ANY (:'other_extensions')) THEN
                             (SELECT ARRAY(SELECT item FROM unnest(initprivs) item WHERE NOT EXISTS (
                                         SELECT FROM aclexplode(ARRAY[item])
                                         WHERE grantee >= 16384 AND grantee <> grantor))
                              FROM pg_init_privs WHERE (objoid, classoid, objsubid) = (oid, class, sub)) END,
                         acldefault(type::"char", owner)), owner, NOT installed AND type NOT IN ('d', 't')
    FROM acls, LATERAL (
        SELECT CASE WHEN sub < 0 AND oid IN (SELECT r.oid FROM :relations r)
                      OR type IN ('T', 'f') AND oid >= 16384 AND (class::oid, oid) NOT IN :left_out
                         AND EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = (class, oid, 'i'))
                    THEN true
                    WHEN oid < 16384
                    THEN type NOT IN ('d', 't', 'n') OR (type = 'n' AND oid = 'pg_catalog'::regnamespace)
                    ELSE (SELECT refobjid FROM pg_depend
                          WHERE (classid, objid, objsubid, deptype) = (class, oid, 0, 'e'))
                         IN (SELECT e.oid FROM :extensions e) END IS TRUE OFFSET 0) x (installed)
    WHERE acl IS NOT NULL

    -- No dump has these.  What initdb has granted there, it has granted to everybody.
    UNION ALL
    SELECT NULL, 'privileges', 'table ' || oid::regclass, relacl,
           acldefault('r', relowner) || makeaclitem(0, relowner, 'SELECT', false), relowner, false
    FROM pg_class WHERE relnamespace = to_regnamespace('information_schema') AND relacl IS NOT NULL
    UNION ALL
    SELECT NULL, 'privileges', 'schema information_schema', nspacl,
           acldefault('n', nspowner) || makeaclitem(0, nspowner, 'USAGE', false), nspowner, false
    FROM pg_namespace WHERE nspname = 'information_schema'
\if :since_15
    UNION ALL
    SELECT NULL, 'privileges', 'parameter ' || parname, paracl, acldefault('p', 10), 10, false
    FROM pg_parameter_acl
\endif
    UNION ALL
    SELECT NULL, 'default privileges',
           concat_ws(' ', CASE defaclobjtype WHEN 'r' THEN 'tables' WHEN 'S' THEN 'sequences'
                              WHEN 'f' THEN 'functions' WHEN 'T' THEN 'types' WHEN 'n' THEN 'schemas'
                              ELSE 'large objects' END,
                     'of', defaclrole::regrole, 'in ' || nullif(defaclnamespace, 0)::regnamespace),
           defaclacl, NULL, defaclrole, true
    FROM pg_default_acl
    WHERE (defaclnamespace = 0 OR defaclnamespace IN :namespaces)
      AND (defaclrole < 16384 OR defaclrole IN (SELECT oid FROM :roles r)))

-- MAINTAIN is new in 17, and a restored GRANT ALL gives it.
SELECT NULL AS id, parent, kind, object,
       (SELECT coalesce(string_agg(line, '; ' ORDER BY replace(line, '"', '') COLLATE "C"),
                        CASE WHEN kind = 'default privileges' THEN 'none' END)
        FROM (SELECT concat_ws(' ', CASE WHEN granted THEN 'GRANT' ELSE 'REVOKE' END,
                         string_agg(privilege, ', ' ORDER BY privilege COLLATE "C"),
                         CASE WHEN granted THEN 'TO' ELSE 'FROM' END,
                         CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END,
                         'GRANTED BY ' || nullif(grantor, owner)::regrole)
              FROM (SELECT grantor, grantee, bool_or(granted) AS granted,
                           privilege_type || CASE WHEN is_grantable THEN ' WITH GRANT OPTION' ELSE '' END
                               AS privilege
                    FROM (VALUES (true, acl), (false, base)) v (granted, items),
                         aclexplode(nullif(items, '{}'))
                    WHERE (privilege_type <> 'MAINTAIN' OR :'older'::int >= 170000)
                      AND (grantee < 16384 OR grantee IN (SELECT oid FROM :roles r)
                           OR restored AND pg_get_userbyid(grantee) = ANY (:'other_roles'))
                    GROUP BY grantor, grantee, privilege_type, is_grantable
                    HAVING bool_or(granted) = bool_and(granted)) e
              GROUP BY granted, grantee, grantor) l (line)) AS definition,
       NULL AS owner, NULL AS note
FROM privileges WHERE acl IS DISTINCT FROM base AND coalesce(parent, object) IS NOT NULL

UNION ALL
SELECT NULL, concat_ws('/', classoid, objoid, nullif(objsubid, 0)), 'comment', NULL, description, NULL,
       CASE WHEN classoid = 'pg_extension'::regclass AND description IN (SELECT comment FROM pg_available_extensions())
            THEN 'current' END
FROM (SELECT classoid, objoid, objsubid, description FROM pg_description
      WHERE objoid >= 16384 AND description <> 'PL/pgSQL procedural language' OR classoid = 'pg_namespace'::regclass
      UNION ALL
      SELECT classoid, objoid, 0, description FROM pg_shdescription
      WHERE description <> 'default administrative connection database') d

UNION ALL
SELECT NULL, concat_ws('/', classoid, objoid, nullif(objsubid, 0)), 'security label', NULL,
       string_agg(format('FOR %s IS %L', provider, label), ', ' ORDER BY provider COLLATE "C"), NULL, NULL
FROM (SELECT classoid, objoid, objsubid, provider, label FROM pg_seclabel
      UNION ALL SELECT classoid, objoid, 0, provider, label FROM pg_shseclabel) l
GROUP BY classoid, objoid, objsubid

UNION ALL
SELECT NULL, classid || '/' || objid, 'dependency', NULL,
       'ON EXTENSION ' || string_agg(DISTINCT extname, ', ' ORDER BY extname), NULL, NULL
FROM pg_depend JOIN :extensions e ON e.oid = refobjid
WHERE refclassid = 'pg_extension'::regclass AND deptype = 'x' GROUP BY classid, objid;
