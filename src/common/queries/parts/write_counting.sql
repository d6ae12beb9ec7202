-- Whether the statistics can tell that a relation has not been written to.
--
--   counts  the server counts writes, and a session has reported them when it ends
--   epoch   changes as they are reset, or as a guard sees a session write that has switched them off
--
-- The guards' table may not exist, but ts_stat() takes a query as text.
(SELECT :since_15 AND current_setting('track_counts')::bool
            AND NOT EXISTS (SELECT FROM pg_db_role_setting WHERE setconfig::text ~ 'track_counts=') AS counts,
        concat(pg_stat_get_db_stat_reset_time(:this_database), (
            SELECT word FROM ts_stat((
                SELECT 'SELECT array_to_tsvector(ARRAY[count(*)::text]) FROM syncpool_migration.written
                        WHERE relid = 0 HAVING count(*) > 0'
                FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
                WHERE (nspname, relname) = ('syncpool_migration', 'written')
                  AND pg_has_role(relowner, current_user, 'MEMBER'))))) AS epoch)
