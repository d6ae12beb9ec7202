-- A restored table has its parents' columns first, in their order.  Where that is another order than
-- here, a stored value of its row type would get its fields mixed up.
\ir ../setup.psql
WITH RECURSIVE family (stored, relid) AS (
    SELECT oid, oid FROM pg_class WHERE (oid IN :stored_rows) IS TRUE AND relkind IN ('r', 'f') AND NOT relispartition
    UNION SELECT stored, inhparent FROM family JOIN pg_inherits ON inhrelid = relid)
SELECT DISTINCT format('a copy of table "%s" would have its columns in another order, and mix up the values that '
                       'are stored as its row type', label) AS problem,
       'Create the schema on the target with the same order of columns, and pass --no-schema.' AS hint
FROM family, LATERAL (SELECT label FROM :relations r WHERE oid = stored OFFSET 0) r,
     LATERAL (SELECT array_agg(attname ORDER BY place) FROM (
                  SELECT attname, min(ARRAY[inhseqno, attnum]) AS place
                  FROM pg_inherits JOIN pg_attribute ON attrelid = inhparent
                  WHERE inhrelid = relid AND attnum > 0 AND NOT attisdropped GROUP BY 1) p) p (inherited)
WHERE inherited <> ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = relid AND attnum > 0 AND NOT attisdropped
                         ORDER BY attnum LIMIT cardinality(inherited));
