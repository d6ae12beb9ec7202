-- The transactions that have a write lock on one of the tables, and may be in the middle of their
-- commit: those that are not seen to be idle or waiting.  Without pg_read_all_stats, other roles'
-- sessions have a null state.
\ir ../setup.psql
\ir variables.psql
PREPARE writers (oid[]) AS
SELECT DISTINCT t.oid, l.pid, l.virtualtransaction
FROM pg_locks l,
     LATERAL (SELECT l.relation UNION ALL SELECT relid FROM pg_partition_ancestors(l.relation)) t (oid)
WHERE l.locktype = 'relation' AND l.granted AND l.mode = 'RowExclusiveLock' AND l.database = :this_database
  AND t.oid = ANY ($1) AND NOT EXISTS (
      SELECT FROM pg_stat_get_activity(l.pid) a
      WHERE a.pid = l.pid
        AND (a.state LIKE 'idle%' OR a.wait_event = 'PgSleep' OR a.wait_event_type IN ('Lock', 'Client')));
