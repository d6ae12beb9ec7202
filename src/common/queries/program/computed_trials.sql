-- For the tables that are yet to be copied, queries that compute what the target will.  Each
-- returns a row if the result contradicts what is stored.
--
-- The server has computed it for every row once, so a sample shows whether that works outside
-- the application's sessions too.  All rows are read only if the result may have changed since.
\ir ../setup.psql
WITH stale_collations AS (
    SELECT oid FROM pg_collation
    WHERE CASE WHEN oid IN (SELECT unnest(indcollation) FROM pg_index WHERE indisunique)
               THEN collversion <> pg_collation_actual_version(oid) END
\if :since_15
    UNION ALL
    SELECT 100 FROM pg_database
    WHERE datname = current_database() AND datcollversion <> pg_database_collation_actual_version(oid)
\endif
),
subjects AS (
    SELECT kind, object, relid, tree, replaced OR reads IS NOT NULL AS whole FROM :computed c
    UNION ALL
    SELECT 'index', indexrelid, indrelid, concat(indexprs, indpred), true FROM pg_index
    WHERE indisunique AND indisvalid AND indcollation::oid[] && ARRAY(TABLE stale_collations)),
trials AS (
    SELECT s.*, name, label, relowner, pg_relation_size(relid) AS bytes, t.*
    FROM subjects s JOIN :relations r ON r.oid = relid, LATERAL (
        SELECT format('index "%s"', (SELECT relname FROM pg_class WHERE oid = object)),
               concat(coalesce(pg_get_expr(indpred, indrelid), 'true'),
                      CASE WHEN NOT is_unique THEN format(' HAVING sum(num_nulls(%s)) < 0', keys)
                           ELSE format(' AND (num_nulls(%s) = 0 OR %L) HAVING count(*) > count(DISTINCT ROW(%1$s))',
                                       keys, to_jsonb(i) @> '{"indnullsnotdistinct": true}') END),
               'it is no longer unique',
               'Remove the duplicates on the source and run REINDEX, or drop the index.'
        FROM pg_index i, LATERAL (
            SELECT string_agg(format('(%s)', pg_get_indexdef(indexrelid, k, false))
                              || coalesce(' COLLATE ' || (SELECT identity FROM pg_identify_object(
                                     'pg_collation'::regclass, nullif(indcollation[k - 1], 0), 0)), ''), ', '),
                   -- Do they agree with the type's own equality?
                   indisunique AND every(opcdefault OR opcname ~ '_pattern_ops$')
            FROM generate_series(1, indnkeyatts) k JOIN pg_opclass o ON o.oid = indclass[k - 1]) k (keys, is_unique)
        WHERE kind = 'index' AND indexrelid = object
        UNION ALL
        SELECT format('column "%s"', attname),
               format('%I::text COLLATE "C" IS DISTINCT FROM (%s)::%s::text COLLATE "C"', attname,
                      pg_get_expr(adbin, adrelid), format_type(atttypid, atttypmod)),
               'that gives other values than are stored',
               format('Run UPDATE ONLY %s SET %2$I = %2$I on the source, or keep the values with '
                      'ALTER TABLE ... DROP EXPRESSION.', relid::regclass, coalesce((
                          SELECT min(attname::text) FROM pg_attribute
                          WHERE attrelid = relid AND tree ~ (':varattno ' || attnum || ' ')), attname))
        FROM pg_attrdef d JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum)
        WHERE kind = 'column' AND d.oid = object
        UNION ALL
        SELECT 'the partition key', format('NOT (%s)', pg_get_partition_constraintdef(relid)),
               'some rows now belong in another partition',
               'Delete those rows on the source, and insert them again through the partitioned table.'
        WHERE kind = 'partition') t (what, condition, contradiction, hint)
    WHERE has_data AND relkind IN ('r', 'm') AND relispopulated
      AND relid NOT IN (SELECT prrelid FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid
                        WHERE pubname = :'publication')
      -- Reading a constant of such a type could run a domain's constraint under our role.
      AND NOT EXISTS (SELECT FROM regexp_matches(tree, ':consttype (\d+)', 'g') m
                      JOIN pg_type y ON y.oid = m[1]::oid AND y.oid >= 16384
                      WHERE typtype NOT IN ('b', 'e') OR typelem <> 0))
-- Of a table's partitions, the largest is sample enough.
SELECT DISTINCT ON (CASE WHEN NOT whole THEN coalesce(pg_partition_root(relid), relid) ELSE relid END, condition)
       what, label, contradiction, hint, relowner::regrole AS owner, whole AND percent < 100 AS is_long,
       format('SELECT FROM ONLY %s TABLESAMPLE SYSTEM (%s) WHERE %s', name,
              CASE WHEN whole THEN 100 ELSE percent END, condition) AS query
FROM trials, least(100, 100.0 * 2 * 1024 * 1024 / (bytes + 1)) percent
ORDER BY CASE WHEN NOT whole THEN coalesce(pg_partition_root(relid), relid) ELSE relid END, condition,
         whole DESC, bytes DESC;
