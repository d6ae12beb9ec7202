-- The relations of a fenced database that something other than replication has
-- written to, more often than is known.  The guards note that, and on the target
-- the extension does.  A guard that was switched off counts as a write, and so do
-- a transaction that has yet to commit, and the rows of a table that
-- has been created by hand or has lost its guard.  No guard sees another subscription's
-- worker, so while one runs, its tables count as written whatever is known.
-- A followed DROP TABLE may have taken a write along, and then only the OID is left.
\ir ../setup.psql
\if :{?known} \else \set known [] \endif
\if :{?guarded} \else \set guarded false \endif
\if :{?extension} \else \set extension false \endif
\if :{?is_source} \else \set is_source true \endif
\if :{?open} \else \set open '{}' \endif
WITH RECURSIVE unguarded AS MATERIALIZED (
    SELECT 0::oid, false AS adopts WHERE false
\if :guarded
    UNION ALL SELECT oid, adopts FROM :guardable g
              WHERE guard IS NULL AND is_stray AND EXISTS (TABLE syncpool_migration.armed)
\endif
), noted (relid) AS (
    SELECT unnest(:'open'::oid[])
    UNION ALL SELECT oid FROM unguarded WHERE pg_relation_size(oid) > 0
\if :guarded
    UNION ALL SELECT relid FROM syncpool_migration.written
\endif
\if :extension
    -- An extension's tables are copied whole in any case, and its workers may keep a log.
    UNION ALL SELECT relid FROM syncpool.write_catalog
              WHERE relid NOT IN (SELECT unnest(extconfig) FROM pg_extension)
\endif
), presumed (relid, ongoing) AS (
    SELECT tgrelid, false FROM pg_trigger WHERE tgname = 'syncpool_fence' AND tgenabled <> 'A'
    UNION ALL SELECT oid, false FROM unguarded WHERE adopts
    UNION ALL SELECT srrelid, true
              FROM pg_subscription_rel JOIN pg_stat_subscription w ON subid = srsubid
              WHERE subname <> :'subscription' AND pid IS NOT NULL AND :guarded
    UNION ALL SELECT inhrelid, ongoing FROM presumed JOIN pg_inherits ON inhparent = relid
), summed AS MATERIALIZED (
    SELECT relid, count(*) FILTER (WHERE NOT ongoing) AS writes, bool_or(ongoing) AS ongoing
    FROM (TABLE presumed UNION ALL SELECT relid, false FROM noted) w GROUP BY 1)
SELECT coalesce(name, relid::text) COLLATE "C" AS name, coalesce(label, relid::text) AS label, relid, writes,
       CASE relkind WHEN 'r' THEN 'table' WHEN 'S' THEN 'sequence' WHEN 'm' THEN 'materialized view'
                    ELSE 'dropped table' END AS kind
FROM summed LEFT JOIN LATERAL (SELECT * FROM :relations r WHERE r.oid = relid OFFSET 0) r ON true
WHERE (relkind IN ('r', 'S', 'm') AND has_data
       OR relid <> 0 AND :guarded AND NOT EXISTS (SELECT FROM pg_class WHERE oid = relid))
  AND (ongoing OR writes > coalesce((SELECT k.writes FROM json_to_recordset(:'known') k (relid oid, writes bigint)
                                     WHERE k.relid = summed.relid), 0))
ORDER BY 1;
