-- Types, and what works on them.  model.h describes the result.
\ir ../setup.psql
WITH namespaces AS MATERIALIZED :namespaces,
types AS MATERIALIZED (
    SELECT tableoid || '/' || oid AS id, format('%s.%I', typnamespace::regnamespace, typname) AS name, *
    FROM pg_type o WHERE (typnamespace IN (TABLE namespaces) AND :is_own) IS TRUE),
collations AS NOT MATERIALIZED (
    SELECT oid, format('COLLATE %s.%I', collnamespace::regnamespace, collname) AS clause
    FROM pg_collation)

SELECT id, NULL AS parent, 'type' AS kind, name AS object,
       CASE typtype
       WHEN 'e' THEN format('ENUM (%s)',
           (SELECT string_agg(quote_literal(enumlabel), ', ' ORDER BY enumsortorder)
            FROM pg_enum WHERE enumtypid = t.oid))
       WHEN 'c' THEN format('(%s)',
           (SELECT string_agg(concat_ws(' ', quote_ident(attname), format_type(atttypid, atttypmod),
                       (SELECT clause FROM collations WHERE oid = attcollation
                        AND oid <> (SELECT typcollation FROM pg_type WHERE oid = atttypid))),
                       ', ' ORDER BY attnum)
            FROM pg_attribute WHERE attrelid = typrelid AND NOT attisdropped))
       WHEN 'd' THEN concat_ws(' ', 'DOMAIN', format_type(typbasetype, typtypmod),
           (SELECT clause FROM collations WHERE oid = typcollation
            AND oid <> (SELECT b.typcollation FROM pg_type b WHERE b.oid = t.typbasetype)),
           'DEFAULT ' || pg_get_expr(typdefaultbin, 0), CASE WHEN typnotnull THEN 'NOT NULL' END,
           (SELECT string_agg(format('CONSTRAINT %I %s', conname, pg_get_constraintdef(oid)), ' '
                              ORDER BY conname)
            FROM pg_constraint WHERE contypid = t.oid AND contype = 'c'))
       WHEN 'r' THEN
           (SELECT concat_ws(' ', 'RANGE OF', rngsubtype::regtype,
                (SELECT format('USING %s.%I', opcnamespace::regnamespace, opcname) FROM pg_opclass
                 WHERE oid = rngsubopc AND NOT opcdefault),
                (SELECT clause FROM collations WHERE oid = rngcollation
                 AND oid <> (SELECT b.typcollation FROM pg_type b WHERE b.oid = rngsubtype)),
                'CANONICAL ' || nullif(rngcanonical, 0)::regproc,
                'SUBTYPE_DIFF ' || nullif(rngsubdiff, 0)::regproc,
                CASE WHEN :'older'::int >= 140000
                     THEN 'MULTIRANGE ' || (to_jsonb(r) ->> 'rngmultitypid')::oid::regtype END)
            FROM pg_range r WHERE rngtypid = t.oid)
       ELSE concat_ws(' ', 'INPUT', typinput, 'OUTPUT', typoutput, 'RECEIVE', typreceive,
           'SEND', typsend, 'TYPMOD', typmodin, typmodout, 'ANALYZE', typanalyze, 'LENGTH', typlen,
           CASE WHEN typbyval THEN 'BY VALUE' END, 'ALIGNMENT', typalign, 'STORAGE', typstorage,
           'CATEGORY', typcategory, CASE WHEN typispreferred THEN 'PREFERRED' END,
           'DELIMITER', quote_literal(typdelim::text), 'ELEMENT ' || nullif(typelem, 0)::regtype,
           CASE WHEN typcollation <> 0 THEN 'COLLATABLE' END, 'DEFAULT ' || quote_literal(typdefault),
           CASE WHEN :'older'::int >= 140000 THEN 'SUBSCRIPT ' || (to_jsonb(t) ->> 'typsubscript') END)
       END AS definition, typowner::regrole::text AS owner, NULL AS note
FROM types t

-- These two are in the type's definition, and are listed for their comments.
UNION ALL
SELECT '1259/' || typrelid || '/' || attnum, id, 'attribute', format('%s.%I', name, attname), '',
       NULL, 'optional'
FROM types, LATERAL (SELECT attnum, attname FROM pg_attribute
                     WHERE attrelid = typrelid AND NOT attisdropped OFFSET 0) a
UNION ALL
SELECT tableoid || '/' || oid, '1247/' || contypid, 'constraint',
       format('%I on %s', conname, contypid::regtype), '', NULL, 'optional'
FROM pg_constraint WHERE (contypid IN (SELECT oid FROM types)) IS TRUE

UNION ALL
SELECT o.tableoid || '/' || oid, NULL, 'aggregate', oid::regprocedure::text,
       concat_ws(' ', '(' || pg_get_function_arguments(oid) || ') RETURNS', prorettype::regtype,
           'SFUNC', aggtransfn, 'STYPE', aggtranstype::regtype, 'SSPACE ' || nullif(aggtransspace, 0),
           'INITCOND ' || quote_literal(agginitval),
           'FINALFUNC ' || nullif(aggfinalfn, 0)::regproc, CASE WHEN aggfinalextra THEN 'EXTRA' END,
           'MODIFY ' || nullif(aggfinalmodify::text, 'r'),
           'COMBINEFUNC ' || nullif(aggcombinefn, 0)::regproc,
           'SERIALFUNC ' || nullif(aggserialfn, 0)::regproc,
           'DESERIALFUNC ' || nullif(aggdeserialfn, 0)::regproc,
           CASE WHEN aggmtransfn <> 0 THEN concat_ws(' ', 'MSFUNC', aggmtransfn,
               'MINVFUNC', aggminvtransfn, 'MSTYPE', aggmtranstype::regtype, 'MSSPACE', aggmtransspace,
               'MINITCOND', quote_nullable(aggminitval), 'MFINALFUNC', aggmfinalfn,
               CASE WHEN aggmfinalextra THEN 'EXTRA' END, 'MODIFY', aggmfinalmodify) END,
           'SORTOP ' || nullif(aggsortop, 0)::regoperator,
           CASE aggkind WHEN 'h' THEN 'HYPOTHETICAL' END,
           CASE proparallel WHEN 's' THEN 'PARALLEL SAFE' WHEN 'r' THEN 'PARALLEL RESTRICTED' END),
       proowner::regrole::text, NULL
FROM pg_aggregate JOIN pg_proc o ON oid = aggfnoid
WHERE (pronamespace IN (TABLE namespaces) AND :is_own) IS TRUE

-- A shell operator is not dumped.
UNION ALL
SELECT tableoid || '/' || oid, NULL, 'operator', oid::regoperator::text,
       concat_ws(' ', 'FUNCTION', oprcode::regprocedure,
           'COMMUTATOR ' || nullif(oprcom, 0)::regoperator, 'NEGATOR ' || nullif(oprnegate, 0)::regoperator,
           'RESTRICT ' || nullif(oprrest, 0)::regproc, 'JOIN ' || nullif(oprjoin, 0)::regproc,
           CASE WHEN oprcanhash THEN 'HASHES' END, CASE WHEN oprcanmerge THEN 'MERGES' END),
       oprowner::regrole::text, NULL
FROM pg_operator o WHERE oprcode <> 0 AND (oprnamespace IN (TABLE namespaces) AND :is_own) IS TRUE

UNION ALL
SELECT tableoid || '/' || oid, NULL, 'operator class',
       format('%s.%I using %I', opcnamespace::regnamespace, opcname,
              (SELECT amname FROM pg_am WHERE oid = opcmethod)),
       concat_ws(' ', CASE WHEN opcdefault THEN 'DEFAULT' END, 'FOR TYPE', opcintype::regtype,
           'FAMILY', (pg_identify_object('pg_opfamily'::regclass, opcfamily, 0)).identity,
           'STORAGE ' || nullif(opckeytype, 0)::regtype), opcowner::regrole::text, NULL
FROM pg_opclass o WHERE (opcnamespace IN (TABLE namespaces) AND :is_own) IS TRUE

-- Whether a member belongs to a class or only to its family depends on the version.  A family
-- that is not the user's is listed for the members of the user's classes in it.
UNION ALL
SELECT tableoid || '/' || oid, NULL, 'operator family',
       format('%s.%I using %I', opfnamespace::regnamespace, opfname,
              (SELECT amname FROM pg_am WHERE oid = opfmethod)),
       (SELECT coalesce(string_agg(member, ', ' ORDER BY replace(member, '"', '') COLLATE "C"), '')
        FROM (SELECT tableoid, oid, concat_ws(' ', 'OPERATOR', amopstrategy, amopopr::regoperator,
                         (SELECT 'FOR ORDER BY ' || quote_ident(opfname) FROM pg_opfamily
                          WHERE oid = amopsortfamily))
              FROM pg_amop WHERE amopfamily = o.oid
              UNION ALL
              SELECT tableoid, oid, format('FUNCTION %s (%s, %s) %s', amprocnum, amproclefttype::regtype,
                                           amprocrighttype::regtype, amproc::regprocedure)
              FROM pg_amproc WHERE amprocfamily = o.oid) m (class, id, member)
        WHERE own OR EXISTS (SELECT FROM pg_depend, pg_opclass o
                             WHERE (classid, objid, refclassid, refobjid) = (class, id, o.tableoid, o.oid)
                               AND :is_own)),
       CASE WHEN own THEN opfowner::regrole::text END, NULL
FROM pg_opfamily o, LATERAL (SELECT :is_own) x (own)
WHERE opfnamespace IN (TABLE namespaces)
  AND (own OR oid IN (SELECT opcfamily FROM pg_opclass o WHERE :is_own))

UNION ALL
SELECT tableoid || '/' || oid, NULL, 'cast', castsource::regtype || ' as ' || casttarget::regtype,
       concat_ws(' ', CASE castmethod WHEN 'f' THEN 'WITH FUNCTION ' || castfunc::regprocedure
                                      WHEN 'i' THEN 'WITH INOUT' ELSE 'WITHOUT FUNCTION' END,
                 CASE castcontext WHEN 'a' THEN 'AS ASSIGNMENT' WHEN 'i' THEN 'AS IMPLICIT' END),
       NULL, NULL
FROM pg_cast o WHERE :is_own

UNION ALL
SELECT tableoid || '/' || oid, NULL, 'transform',
       format('for %s language %I', trftype::regtype, (SELECT lanname FROM pg_language WHERE oid = trflang)),
       format('FROM SQL %s TO SQL %s', trffromsql, trftosql), NULL, NULL
FROM pg_transform o WHERE :is_own

-- In pg_catalog, those that are imported from the operating system are named after their locale.
UNION ALL
SELECT o.tableoid || '/' || oid, NULL, 'collation', format('%s.%I', collnamespace::regnamespace, collname),
       concat_ws(' ', 'PROVIDER', collprovider, :locale,
                 CASE WHEN NOT collisdeterministic THEN 'NONDETERMINISTIC' END),
       collowner::regrole::text, NULL
FROM pg_collation o, to_jsonb(o) j
WHERE (collnamespace <> 'pg_catalog'::regnamespace
       OR collname !~ '-x-icu$' AND substring(collname, '[^.@]*') IS DISTINCT FROM substring(collcollate, '[^.@]*'))
  AND (collnamespace IN (TABLE namespaces) AND :is_own) IS TRUE

UNION ALL
SELECT tableoid || '/' || oid, NULL, 'conversion', format('%s.%I', connamespace::regnamespace, conname),
       concat_ws(' ', CASE WHEN condefault THEN 'DEFAULT' END, 'FOR', pg_encoding_to_char(conforencoding),
                 'TO', pg_encoding_to_char(contoencoding), 'FROM', conproc), conowner::regrole::text, NULL
FROM pg_conversion o WHERE (connamespace IN (TABLE namespaces) AND :is_own) IS TRUE;
