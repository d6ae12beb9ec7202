-- What can be done by hand to the objects of initdb and of extensions.  No dump has that, so a
-- restored database has them as they were installed.  model.h describes the result.
--
-- What is "fixed" by an extension's version is compared if both servers have that version.  The rest
-- depends on the build or on the way in which it was updated, so it counts only if its catalog row was
-- written by hand, and not because of new privileges or a new owner.  SET SCHEMA hides that, so a
-- function's body counts as fixed after it.
\ir ../setup.psql
\if :{?is_superuser} \else \set is_superuser false \endif
WITH members AS MATERIALIZED :members,

-- ALTER EXTENSION may have rewritten the row of a function that was replaced before.  Its body is then
-- in none of the scripts, which a relocatable extension runs as they are.
unscripted AS MATERIALIZED (
\if :is_superuser
    WITH suspects AS MATERIALIZED (
        SELECT p.oid, prosrc, m.extname
        FROM members m JOIN pg_extension e ON e.oid = extension_oid
        JOIN pg_proc p ON (p.tableoid, p.oid) = (classid, objid)
        WHERE extrelocatable AND (moved IS NOT NULL OR age(p.xmin)::oid < installation_age)
          AND prolang NOT IN (SELECT oid FROM pg_language WHERE lanname IN ('c', 'internal'))),
    scripts AS MATERIALIZED (
        SELECT split_part(file, '--', 1) AS extname, string_agg(pg_read_binary_file(folder || file), '') AS script
        FROM (SELECT setting || '/extension/' FROM pg_config WHERE name = 'SHAREDIR') c (folder),
             pg_ls_dir(folder, true, false) file
        WHERE file ~ '--.*[.]sql$' AND split_part(file, '--', 1) IN (SELECT extname FROM suspects) GROUP BY 1)
    SELECT oid FROM suspects JOIN scripts USING (extname)
    WHERE position(convert_to(prosrc, 'UTF8') IN script) = 0
      AND position(convert_to(replace(prosrc, '''', ''''''), 'UTF8') IN script) = 0
\else
    SELECT 0::oid
\endif
    ),

-- PL/pgSQL is the last thing that initdb installs.
initdb AS (SELECT xmin::text::bigint FROM pg_proc WHERE oid = to_regproc('pg_catalog.plpgsql_call_handler')),
objects (class, oid, cmin, xmin) AS (
    SELECT tableoid, oid, cmin, CASE WHEN proacl IS NULL OR proacl = (
                                   SELECT initprivs FROM pg_init_privs
                                   WHERE (objoid, classoid, objsubid) = (p.oid, p.tableoid, 0)) THEN xmin END
    FROM pg_proc p
    UNION ALL SELECT tableoid, oid, cmin, xmin FROM pg_cast

    -- The release notes of 14.12, 15.7 and 16.3 have the DBA replace these two views.
    UNION ALL SELECT tableoid, oid, cmin, xmin FROM pg_rewrite
              WHERE oid < 16384 AND ev_class::regclass::text !~ '^pg_stats_ext'
    UNION ALL SELECT tableoid, oid, cmin, xmin FROM pg_ts_dict
    UNION ALL SELECT 'pg_ts_config'::regclass, mapcfg, cmin, xmin FROM pg_ts_config_map
    UNION ALL SELECT 'pg_type'::regclass, enumtypid, cmin, xmin FROM pg_enum),
installed (class, oid, is_later, same_version, is_part, is_moved) AS (
    -- initdb maps 19 types of token in each configuration.
    -- A function with privileges is always listed, as a GRANT and its REVOKE look like an alteration.
    SELECT class, oid, is_later, xmin IS NULL, false, false FROM objects,
        LATERAL (SELECT xmin::text::bigint > (TABLE initdb)) l (is_later)
    WHERE oid < 16384 AND (is_later OR (class, oid) IN (SELECT tableoid, oid FROM pg_proc WHERE proacl IS NOT NULL))
    UNION SELECT tableoid, oid, true, false, false, false FROM pg_ts_config c
          WHERE oid < 16384 AND (SELECT count(*) FROM pg_ts_config_map WHERE mapcfg = c.oid AND mapseqno = 1) <> 19
    UNION ALL
    SELECT class, oid, bool_or(:is_by_hand AND NOT EXISTS (
               SELECT FROM pg_shdepend s WHERE (s.dbid, s.classid, s.objid) = (:this_database, class, oid)
                 AND s.xmin = o.xmin)

               -- CREATE OR REPLACE records the dependencies anew, and no later GRANT hides that.
               OR class = 'pg_proc'::regclass AND (oid IN (TABLE unscripted) OR EXISTS (
                   SELECT FROM pg_depend o WHERE (o.classid, o.objid, deptype) = (class, oid, 'n')
                     AND :is_by_hand))),
           extension = ANY (:'other_extensions'), false, bool_or(moved IS NOT NULL)
    FROM objects o JOIN members m ON (classid, objid) = (class, oid) GROUP BY 1, 2, 4
    UNION ALL
    SELECT o.classid, o.objid, bool_or(:is_by_hand), extension = ANY (:'other_extensions'), true, false
    FROM members m JOIN pg_depend o ON (refclassid, refobjid) = (m.classid, m.objid)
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
        ('the body of ', is_moved AND prosrc <> ''
             OR (is_moved OR a.oid < 16384) AND :'older'::int / 10000 = :'newer'::int / 10000,
         concat_ws(' ', 'PARALLEL', proparallel, 'COST', procost, 'DIGEST',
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

-- What has been dropped leaves no row.  Members are fixed by the version, and in any version a table
-- that may have been added by hand must not get lost.  The server decides about PL/pgSQL, and about
-- array and row types.
UNION ALL
SELECT NULL, 'pg_extension'::regclass::oid || '/' || extension_oid, 'extension member', type || ' ' || identity,
       quote_ident(extname), NULL,
       CASE WHEN extension <> ALL (:'other_extensions') AND (is_native OR type <> 'table') THEN 'optional' END
FROM members m, pg_identify_object(classid, objid, 0)
WHERE extname <> 'plpgsql'
  AND NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid, objsubid, deptype) = (m.classid, m.objid, 0, 'i'))
  AND (classid <> 'pg_class'::regclass OR objid IN (SELECT oid FROM :relations r))

-- The views of information_schema are the same from 14 to 18.
UNION ALL
SELECT NULL, NULL, 'alteration', 'view ' || c.oid::regclass,
       concat_ws(' ', 'VIEW', 'WITH ' || reloptions::text,
                 (SELECT 'OWNER ' || quote_ident(rolname) FROM :roles r WHERE oid = relowner AND NOT rolsuper)), NULL,
       CASE WHEN nspname = 'information_schema' AND :'older'::int >= 140000 AND :'newer'::int < 190000 THEN NULL
            WHEN c.xmin::text::bigint > (TABLE initdb) THEN 'optional' ELSE 'installed' END
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
WHERE relkind = 'v' AND (c.oid < 16384 OR nspname = 'information_schema')

-- Names of constraints and indexes may depend on the way in which the extension was updated.
UNION ALL
SELECT NULL, NULL, 'alteration', 'the parts of domain ' || t.oid::regtype,
       concat_ws(', ', CASE WHEN typnotnull THEN 'NOT NULL' END, 'DEFAULT ' || pg_get_expr(typdefaultbin, 0),
           (SELECT count(*) || ' constraints' FROM pg_constraint WHERE contypid = t.oid AND convalidated AND contype <> 'n')),
       NULL, 'optional'
FROM members JOIN pg_type t ON (t.tableoid, oid) = (classid, objid) WHERE typtype = 'd'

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
