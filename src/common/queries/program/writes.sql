-- The relations of a fenced database that something other than replication has
-- written to, more often than is known.  The guards note that, and on the target
-- the extension does.  A guard that was switched off counts as a write, and so do
-- a transaction that has yet to commit, and the rows of a table that
-- has been created by hand or has lost its guard.  No guard sees another subscription's
-- worker, so while one runs, its tables count as written whatever is known.
\ir ../setup.psql
\if :{?known} \else \set known [] \endif
\if :{?guarded} \else \set guarded false \endif
\if :{?extension} \else \set extension false \endif
\if :{?is_source} \else \set is_source true \endif
\if :{?open} \else \set open '{}' \endif
WITH RECURSIVE noted (relid) AS (
    SELECT unnest(:'open'::oid[])
\if :guarded
    UNION ALL SELECT relid FROM syncpool_migration.written
    UNION ALL SELECT oid FROM (SELECT oid FROM :guardable g
                               WHERE guard IS NULL AND is_stray
                                 AND EXISTS (TABLE syncpool_migration.armed) OFFSET 0) u
              WHERE pg_relation_size(oid) > 0
\endif
\if :extension
    -- An extension's tables are copied whole in any case, and its workers may keep a log.
    UNION ALL SELECT relid FROM syncpool.write_catalog
              WHERE relid NOT IN (SELECT unnest(extconfig) FROM pg_extension)
\endif
), presumed (relid, ongoing) AS (
    SELECT tgrelid, false FROM pg_trigger WHERE tgname = 'syncpool_fence' AND tgenabled <> 'A'
    UNION ALL SELECT srrelid, true
              FROM pg_subscription_rel JOIN pg_stat_subscription w ON subid = srsubid
              WHERE subname <> :'subscription' AND pid IS NOT NULL AND :guarded
    UNION ALL SELECT inhrelid, ongoing FROM presumed JOIN pg_inherits ON inhparent = relid
), summed AS MATERIALIZED (
    SELECT relid, count(*) FILTER (WHERE NOT ongoing) AS writes, bool_or(ongoing) AS ongoing
    FROM (TABLE presumed UNION ALL SELECT relid, false FROM noted) w GROUP BY 1)
SELECT name, label, relid, writes,
       CASE relkind WHEN 'r' THEN 'table' WHEN 'S' THEN 'sequence' ELSE 'materialized view' END AS kind
FROM summed, LATERAL (SELECT * FROM :relations r WHERE r.oid = relid OFFSET 0) r
WHERE relkind IN ('r', 'S', 'm') AND has_data
  AND (ongoing OR writes > coalesce((SELECT k.writes FROM json_to_recordset(:'known') k (relid oid, writes bigint)
                                     WHERE k.relid = summed.relid), 0))
ORDER BY name;
