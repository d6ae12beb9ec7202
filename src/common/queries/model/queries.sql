-- The objects that may contain a query: views, rules, policies and functions.  Printing those
-- locks the relations that they read, so this returns only one of several slices.
-- model.h describes the result.
\ir ../setup.psql
\if :{?slices} \else \set slices 1 \endif
\if :{?slice} \else \set slice 0 \endif
SELECT '1259/' || r.oid AS id, NULL AS parent,
       CASE relkind WHEN 'v' THEN 'view' ELSE 'materialized view' END AS kind,
       r.oid::regclass::text AS object,
       concat_ws(' ', btrim(pg_get_viewdef(r.oid)),
           (SELECT 'USING ' || quote_ident(amname) FROM pg_am WHERE oid = relam AND amname <> 'heap'),
           (SELECT 'WITH (' || string_agg(x, ', ' ORDER BY x COLLATE "C") || ')'
            FROM unnest(reloptions) x)) AS definition,
       relowner::regrole::text AS owner, NULL AS note
FROM pg_rewrite o,
     LATERAL (SELECT * FROM :relations r WHERE oid = ev_class AND NOT in_extension OFFSET 0) r
WHERE rulename = '_RETURN' AND ev_class >= 16384 AND abs(hashoid(o.oid) % :'slices') = :'slice'

UNION ALL
SELECT o.tableoid || '/' || o.oid, '1259/' || ev_class, 'rule',
       format('%I on %s', rulename, ev_class::regclass),
       pg_get_ruledef(o.oid) || CASE ev_enabled WHEN 'D' THEN ' DISABLED' WHEN 'R' THEN ' ENABLED REPLICA'
                                                WHEN 'A' THEN ' ENABLED ALWAYS' ELSE '' END, NULL, NULL
FROM pg_rewrite o,
     LATERAL (SELECT FROM :relations r WHERE oid = ev_class AND NOT in_extension OFFSET 0) r
WHERE rulename <> '_RETURN' AND abs(hashoid(o.oid) % :'slices') = :'slice'

UNION ALL
SELECT o.tableoid || '/' || o.oid, '1259/' || polrelid, 'policy',
       format('%I on %s', polname, polrelid::regclass), :policy, NULL, NULL
FROM pg_policy o,
     LATERAL (SELECT FROM :relations r WHERE oid = polrelid AND NOT in_extension OFFSET 0) r
WHERE abs(hashoid(o.oid) % :'slices') = :'slice'

UNION ALL
SELECT tableoid || '/' || oid, NULL, CASE prokind WHEN 'p' THEN 'procedure' ELSE 'function' END,
       oid::regprocedure::text, pg_get_functiondef(oid), proowner::regrole::text, NULL
FROM pg_proc o
WHERE prokind <> 'a' AND abs(hashoid(oid) % :'slices') = :'slice'
  AND (pronamespace IN :namespaces AND :is_own) IS TRUE;
