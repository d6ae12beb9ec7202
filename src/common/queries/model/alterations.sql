-- What can be done by hand to the objects of initdb and of extensions.  No dump has that, so a
-- restored database has them as they were installed.  model.h describes the result.
--
-- What is "fixed" by an extension's version is compared if both servers have that version.  The rest
-- depends on the build or on the way in which it was updated, so it counts only if its catalog row is
-- younger than the installation, and not because of new privileges or a new owner.
\ir ../setup.psql
WITH members AS MATERIALIZED :members,
objects (class, oid, xmin) AS (
    SELECT tableoid, oid, CASE WHEN proacl IS NULL OR proacl = (
                                   SELECT initprivs FROM pg_init_privs
                                   WHERE (objoid, classoid, objsubid) = (p.oid, p.tableoid, 0)) THEN xmin END
    FROM pg_proc p
    UNION ALL SELECT tableoid, oid, xmin FROM pg_cast

    -- The release notes of 14.12, 15.7 and 16.3 have the DBA replace these two views.
    UNION ALL SELECT tableoid, oid, xmin FROM pg_rewrite
              WHERE oid < 16384 AND ev_class::regclass::text !~ '^pg_stats_ext'
    UNION ALL SELECT tableoid, oid, xmin FROM pg_ts_dict
    UNION ALL SELECT 'pg_ts_config'::regclass, mapcfg, xmin FROM pg_ts_config_map
    UNION ALL SELECT 'pg_type'::regclass, enumtypid, xmin FROM pg_enum),
installed (class, oid, is_later, same_version, is_part) AS (
    -- PL/pgSQL is the last thing that initdb installs, and it maps 19 types of token in each configuration.
    -- A function with privileges is always listed, as a GRANT and its REVOKE look like an alteration.
    SELECT class, oid, is_later, xmin IS NULL, false FROM objects, LATERAL (
        SELECT xmin::text::bigint > (SELECT p.xmin::text::bigint FROM pg_proc p
                                     WHERE p.oid = to_regproc('pg_catalog.plpgsql_call_handler'))) l (is_later)
    WHERE oid < 16384 AND (is_later OR (class, oid) IN (SELECT tableoid, oid FROM pg_proc WHERE proacl IS NOT NULL))
    UNION SELECT tableoid, oid, true, false, false FROM pg_ts_config c
          WHERE oid < 16384 AND (SELECT count(*) FROM pg_ts_config_map WHERE mapcfg = c.oid AND mapseqno = 1) <> 19
    UNION ALL
    SELECT class, oid, bool_or(age(o.xmin) < extension_age AND NOT EXISTS (
               SELECT FROM pg_shdepend s WHERE (s.dbid, s.classid, s.objid) = (:this_database, class, oid)
                 AND s.xmin = o.xmin)

               -- CREATE OR REPLACE records the dependencies anew, and no later GRANT hides that.
               OR class = 'pg_proc'::regclass AND EXISTS (
                   SELECT FROM pg_depend d WHERE (d.classid, d.objid, deptype) = (class, oid, 'n')
                     AND age(d.xmin) < extension_age)),
           extension = ANY (:'other_extensions'), false
    FROM objects o JOIN members ON (classid, objid) = (class, oid) GROUP BY 1, 2, 4
    UNION ALL
    SELECT d.classid, d.objid, bool_or(age(d.xmin) < extension_age), extension = ANY (:'other_extensions'), true
    FROM members m JOIN pg_depend d ON (refclassid, refobjid) = (m.classid, m.objid)
    WHERE deptype IN ('a', 'i') GROUP BY 1, 2, 4)
SELECT NULL AS id, NULL AS parent, 'alteration' AS kind, concat(aspect, type, ' ', identity) AS object, definition,
       NULL AS owner,
       CASE WHEN is_later OR is_fixed AND same_version AND is_part THEN NULL
            WHEN is_fixed AND same_version THEN 'optional' ELSE 'installed' END AS note
FROM installed a, LATERAL (
    SELECT v.* FROM pg_proc p, LATERAL (VALUES
        ('', true, concat_ws(' ', CASE provolatile WHEN 'i' THEN 'IMMUTABLE' WHEN 's' THEN 'STABLE' ELSE 'VOLATILE' END,
             CASE WHEN proisstrict THEN 'STRICT' END, CASE WHEN proleakproof THEN 'LEAKPROOF' END,
             CASE WHEN prosecdef THEN 'SECURITY DEFINER' END,
             'SET ' || quote_literal(proconfig))),
        ('the body of ', a.oid < 16384 AND :'older'::int / 10000 = :'newer'::int / 10000, concat_ws(' ', 'PARALLEL', proparallel, 'COST', procost, 'DIGEST',
             hashtext(CASE prosrc WHEN '' THEN pg_get_functiondef(p.oid) ELSE prosrc END)))) v
    WHERE (p.tableoid, p.oid) = (class, a.oid)
    UNION ALL SELECT '', true, format('FUNCTION %s CONTEXT %s METHOD %s', castfunc::regprocedure, castcontext, castmethod)
              FROM pg_cast WHERE (tableoid, oid) = (class, a.oid)
    UNION ALL SELECT '', true, format('(%s)', replace(dictinitoption, '''', ''))
              FROM pg_ts_dict WHERE (tableoid, oid) = (class, a.oid)
    UNION ALL SELECT '', true, format('(%s)', (
                  SELECT string_agg(maptokentype || ' ' || mapdict::regdictionary, ', ' ORDER BY maptokentype, mapseqno)
                  FROM pg_ts_config_map WHERE mapcfg = a.oid)) WHERE class = 'pg_ts_config'::regclass
    UNION ALL SELECT '', true, (SELECT string_agg(quote_literal(enumlabel), ', ' ORDER BY enumsortorder)
                                FROM pg_enum WHERE enumtypid = a.oid) WHERE class = 'pg_type'::regclass
    UNION ALL SELECT '', true, :policy FROM pg_policy WHERE (tableoid, oid) = (class, a.oid)
    UNION ALL SELECT '', true, pg_get_triggerdef(oid) || ' FIRING ' || tgenabled::text
              FROM pg_trigger WHERE (tableoid, oid) = (class, a.oid) AND tgname !~ '^syncpool_'
    UNION ALL SELECT '', false, pg_get_indexdef(a.oid) WHERE class = 'pg_class'::regclass
    UNION ALL SELECT '', false, pg_get_ruledef(a.oid) WHERE class = 'pg_rewrite'::regclass
    UNION ALL SELECT '', false, pg_get_expr(adbin, adrelid) FROM pg_attrdef WHERE (tableoid, oid) = (class, a.oid)

    -- We park a NOT VALID constraint by dropping it.
    UNION ALL SELECT '', false, pg_get_constraintdef(oid) FROM pg_constraint
              WHERE (tableoid, oid) = (class, a.oid) AND convalidated AND contype <> 'n'
    OFFSET 0) d (aspect, is_fixed, definition), pg_identify_object(class, a.oid, 0)
WHERE definition IS NOT NULL

UNION ALL
SELECT NULL, NULL, 'alteration', 'the owner of ' || object, coalesce(quote_ident(rolname), 'a superuser'), NULL, 'optional'
FROM :member_owners o

-- What has been dropped leaves no row.  Names may depend on the way in which the extension was updated.
UNION ALL
SELECT NULL, NULL, 'alteration', 'the parts of table ' || c.oid::regclass, concat_ws(', ',
       (SELECT string_agg(concat_ws(' ', quote_ident(attname), format_type(atttypid, atttypmod),
                                    CASE WHEN attnotnull THEN 'NOT NULL' END, CASE WHEN atthasdef THEN 'DEFAULT' END),
                          ', ' ORDER BY attname)
        FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped),
       (SELECT count(*) || ' constraints' FROM pg_constraint WHERE conrelid = c.oid AND convalidated AND contype <> 'n'),
       (SELECT count(*) || ' indexes' FROM pg_index WHERE indrelid = c.oid)), NULL, 'optional'
FROM members JOIN pg_class c ON (c.tableoid, oid) = (classid, objid)
WHERE relkind IN ('r', 'p') AND extension = ANY (:'other_extensions')

UNION ALL
SELECT NULL, NULL, 'alteration', 'table ' || oid::regclass,
       concat(CASE WHEN relrowsecurity THEN 'ENABLE' ELSE 'DISABLE' END,
              CASE WHEN relforcerowsecurity THEN ', FORCE' END, ' ROW LEVEL SECURITY'), NULL, 'optional'
FROM members JOIN pg_class c ON (c.tableoid, oid) = (classid, objid) WHERE relkind IN ('r', 'p');
