-- The CHECK constraints of tables and domains: some columns of pg_constraint, and
--
--   key        its name and its owner's
--   is_parked  see program/park_checks.sql
--   may_vary   it may reject a row that it has accepted at another time, in another session or
--              on another server.  A domain's may also reject a null that an outer join has made.
(SELECT c.oid, c.xmin, conname, conrelid, contypid, key,
        -- pg_get_expr() locks the table, and AND does not say what comes first.
        CASE WHEN conbin::text LIKE '{BOOLEXPR :boolop or :args ({NULLTEST :arg {CONST %'
             THEN pg_get_expr(conbin, conrelid) LIKE '((''parked by pg_syncpool''%' ELSE false END AS is_parked,
        tree ~ '\{(SQLVALUEFUNCTION|COERCEVIAIO|COERCETODOMAIN) '
        OR conrelid = 0 AND tree ~ '\{(NULLTEST|BOOLEANTEST|COALESCE)'
        OR EXISTS (SELECT FROM regexp_matches(tree, 'funcid (\d+)', 'g') m
                   WHERE (SELECT provolatile <> 'i' OR oid >= 16384 FROM pg_proc WHERE oid = m[1]::oid))
            AS may_vary
 FROM pg_constraint c, CAST(conbin AS text) tree, LATERAL (
     SELECT ROW(nspname, coalesce(relname, typname), conname)::text COLLATE "C"
     FROM pg_namespace n LEFT JOIN pg_class r ON r.oid = conrelid LEFT JOIN pg_type t ON t.oid = contypid
     WHERE n.oid = connamespace AND nspname !~ '^(pg_|syncpool(_|$))') k (key)
 WHERE contype = 'c' AND c.oid >= 16384)
