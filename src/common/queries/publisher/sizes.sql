-- The size of each table with its partitions, and whether any of them has another file now than
-- the snapshot shows.  Measuring a table locks it for a moment.  Tables that have been "located" are
-- given by OID, and are all measured.  Of others, with "may_measure", those are that have never been
-- analyzed and are not locked.  A TOAST table is not opened unless it is known to hold something.
\ir ../setup.psql
\ir variables.psql
\if :{?located} \else \set located true \endif
\if :{?may_measure} \else \set may_measure true \endif
WITH RECURSIVE asked AS
\if :located
:by_oid,
\else
:by_name,
\endif
:tree
SELECT i, count(*) AS relations,
       coalesce(sum(
           CASE WHEN relkind <> 'r' THEN 0
                WHEN :located OR :may_measure AND relpages = 0 AND oid NOT IN (
                    SELECT relation FROM pg_locks WHERE relation IS NOT NULL AND mode = 'AccessExclusiveLock')
                THEN pg_relation_size(oid) + CASE WHEN toast > 0 OR pg_stat_get_live_tuples(reltoastrelid) > 0
                                                  THEN pg_relation_size(reltoastrelid) ELSE 0 END
                ELSE (relpages + toast) * current_setting('block_size')::int8 END), 0) AS bytes,
       bool_or(relkind = 'r' AND pg_relation_filenode(oid) IS DISTINCT FROM relfilenode) AS rewritten
FROM tree,
     LATERAL (SELECT coalesce((SELECT relpages::int8 FROM pg_class WHERE oid = tree.reltoastrelid), 0)
              OFFSET 0) s (toast)
GROUP BY i;
