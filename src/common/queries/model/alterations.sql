-- What has been done by hand to the objects of initdb and of extensions.  No dump has that, so a
-- restored database has them as they were installed.  model.h describes the result.
--
-- Another version installs other definitions, so only the age of a catalog row tells that it has been
-- changed.  A new owner does not count, unless the function runs as that role.  New privileges hide
-- the age, so such a function is compared if the other server has the same version.
\ir ../setup.psql
WITH members AS MATERIALIZED :members,
rewritten (class, oid, xmin, acl) AS (
    SELECT tableoid, oid, xmin, proacl FROM pg_proc p
    WHERE prokind <> 'a' AND (prosecdef OR oid < 16384 OR NOT EXISTS (
        SELECT FROM pg_shdepend s WHERE (dbid, classid, objid, deptype) = (:this_database, p.tableoid, p.oid, 'o')
          AND s.xmin = p.xmin))
    UNION ALL SELECT tableoid, oid, xmin, NULL FROM pg_cast
    UNION ALL SELECT tableoid, oid, xmin, NULL FROM pg_ts_dict
    UNION ALL SELECT 'pg_ts_config'::regclass, mapcfg, xmin, NULL FROM pg_ts_config_map),
installed AS (
    -- PL/pgSQL is the last thing that initdb installs.
    SELECT r.*, :'older'::int / 10000 = :'newer'::int / 10000 AS same_version, true AS is_later
    FROM rewritten r
    WHERE oid < 16384 AND xmin::text::bigint > (SELECT xmin::text::bigint FROM pg_proc
                                                WHERE oid = to_regproc('pg_catalog.plpgsql_call_handler'))
    UNION ALL
    SELECT r.*, extname || ' ' || extversion = ANY (:'other_extensions'), age(r.xmin) < extension_age
    FROM rewritten r JOIN members ON (classid, objid) = (class, oid)),
altered (class, oid, note) AS (
    SELECT class, oid, CASE WHEN is_granted THEN 'optional' END
    FROM installed, LATERAL (
        SELECT acl IS NOT NULL AND acl IS DISTINCT FROM (
            SELECT initprivs FROM pg_init_privs WHERE (objoid, classoid, objsubid) = (oid, class, 0))) g (is_granted)
    WHERE CASE WHEN is_granted THEN same_version ELSE is_later END

    -- initdb maps 19 types of token in each configuration.
    UNION SELECT tableoid, oid, NULL FROM pg_ts_config c
          WHERE oid < 16384 AND (SELECT count(*) FROM pg_ts_config_map WHERE mapcfg = c.oid AND mapseqno = 1) <> 19

    -- The parts of a table, a view or a domain.  We park a NOT VALID constraint by dropping it.
    UNION SELECT d.classid, d.objid, NULL
          FROM members m JOIN pg_depend d ON (refclassid, refobjid) = (m.classid, m.objid)
          WHERE deptype IN ('a', 'i') AND age(d.xmin) < extension_age)
SELECT NULL AS id, NULL AS parent, 'alteration' AS kind, type || ' ' || identity AS object, definition,
       NULL AS owner, note
FROM altered a, LATERAL (
    SELECT CASE class::regclass::name
        WHEN 'pg_proc' THEN pg_get_functiondef(a.oid)
        WHEN 'pg_cast' THEN (SELECT format('FUNCTION %s CONTEXT %s METHOD %s', castfunc::regprocedure, castcontext,
                                           castmethod) FROM pg_cast WHERE oid = a.oid)
        WHEN 'pg_ts_dict' THEN (SELECT format('(%s)', dictinitoption) FROM pg_ts_dict WHERE oid = a.oid)
        WHEN 'pg_ts_config' THEN (SELECT format('(%s)', string_agg(maptokentype || ' ' || mapdict::regdictionary, ', '
                                                                   ORDER BY maptokentype, mapseqno))
                                  FROM pg_ts_config_map WHERE mapcfg = a.oid)
        WHEN 'pg_class' THEN pg_get_indexdef(a.oid)
        WHEN 'pg_rewrite' THEN pg_get_ruledef(a.oid)
        WHEN 'pg_attrdef' THEN (SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef WHERE oid = a.oid)
        WHEN 'pg_constraint' THEN (SELECT pg_get_constraintdef(oid) FROM pg_constraint
                                   WHERE oid = a.oid AND convalidated AND contype <> 'n')
        WHEN 'pg_trigger' THEN (SELECT pg_get_triggerdef(oid) FROM pg_trigger
                                WHERE oid = a.oid AND tgname !~ '^syncpool_')
        WHEN 'pg_policy' THEN (SELECT :policy FROM pg_policy WHERE oid = a.oid) END OFFSET 0) d (definition),
    pg_identify_object(class, a.oid, 0)
WHERE definition IS NOT NULL

-- Much else renews a table's own row.
UNION ALL
SELECT NULL, NULL, 'alteration', 'table ' || oid::regclass,
       concat(CASE WHEN relrowsecurity THEN 'ENABLE' ELSE 'DISABLE' END,
              CASE WHEN relforcerowsecurity THEN ', FORCE' END, ' ROW LEVEL SECURITY'), NULL, 'optional'
FROM members JOIN pg_class c ON (c.tableoid, oid) = (classid, objid) WHERE relkind IN ('r', 'p');
