-- What the receiver computes anew from each row by a function that is not built in: an "index",
-- a stored generated "column", or the "partition" that it belongs in.
--
--   object    the index, the row of pg_attrdef or the partition
--   tree      its expressions
--   replaced  one of the functions has been altered since, so old rows may no longer fit
--   reads     the other relations that their bodies name
(WITH RECURSIVE uses AS (
     SELECT kind, object, relid, tree, written_by, m[1]::oid AS function
     FROM (SELECT 'index', indexrelid, indrelid, concat(indexprs, indpred),
                  (SELECT xmin FROM pg_attribute WHERE attrelid = indexrelid AND attnum = 1)
           FROM pg_index WHERE indisvalid AND (indexprs IS NOT NULL OR indpred IS NOT NULL)
           UNION ALL
           -- The comparison function of a B-tree's operator class, unless it is in C.
           SELECT 'index', indexrelid, indrelid, ' funcid ' || p.oid, i.xmin
           FROM pg_opclass o JOIN pg_amproc ON amprocfamily = opcfamily AND amprocnum = 1
           JOIN pg_proc p ON p.oid = amproc AND prolang >= 14 JOIN pg_index i ON o.oid = ANY (indclass)
           WHERE o.oid >= 16384 AND opcmethod = 403 AND indisvalid
           UNION ALL
           SELECT 'column', d.oid, adrelid, adbin::text, d.xmin FROM pg_attrdef d
           WHERE (SELECT attgenerated = 's' FROM pg_attribute WHERE attrelid = adrelid AND attnum = adnum)
           UNION ALL
           SELECT 'partition', relid, relid, partexprs::text,
                  (SELECT xmin FROM pg_inherits WHERE inhrelid = relid)
           FROM (SELECT * FROM pg_partitioned_table WHERE partexprs IS NOT NULL OFFSET 0) p,
                pg_partition_tree(partrelid) WHERE isleaf
          ) u (kind, object, relid, tree, written_by), regexp_matches(tree, 'funcid (\d+)', 'g') m
     WHERE m[1]::oid >= 16384),
 -- The application's own functions among them, and those that these may call.
 reached (root, function) AS (
     SELECT function, function FROM uses
     UNION
     SELECT root, callee FROM reached JOIN pg_proc o ON o.oid = function AND :is_own, LATERAL (
         SELECT refobjid FROM pg_depend WHERE classid = o.tableoid AND objid = o.oid AND refclassid = classid
         UNION ALL
         SELECT oid FROM regexp_matches(o.prosrc, '(\w+)"?\s*\(', 'g') m
         JOIN pg_proc ON proname IN (m[1]::name, lower(m[1])::name)) c (callee)),
 bodies AS (
     SELECT root, o.xmin AS altered_by, read
     FROM reached JOIN pg_proc o ON o.oid = function AND :is_own LEFT JOIN LATERAL (
         SELECT refobjid FROM pg_depend
         WHERE classid = o.tableoid AND objid = o.oid AND refclassid = 'pg_class'::regclass
         UNION ALL
         SELECT oid FROM regexp_matches(prosrc, '\m(?:from|join)\s+(?:only\s+)?(?:"?\w+"?\.)?"?(\w+)', 'gi') m
         JOIN pg_class ON relname IN (m[1]::name, lower(m[1])::name) AND oid >= 16384) r (read) ON true)
 SELECT kind, object, relid, string_agg(DISTINCT tree, '') AS tree,
        bool_or(age(altered_by) < age(written_by)) IS TRUE AS replaced,
        array_agg(DISTINCT read) FILTER (WHERE read <> relid) AS reads
 FROM uses LEFT JOIN bodies ON root = function GROUP BY 1, 2, 3)
