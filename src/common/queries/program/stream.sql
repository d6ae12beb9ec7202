-- How far behind the reader of our slot is.  Any database of the server will do.
\ir ../setup.psql
SELECT CASE WHEN active THEN 'streaming' ELSE 'failing' END AS health, NULL AS last_error,
       greatest(pg_current_wal_lsn() - confirmed_flush_lsn, 0) AS lag_bytes,
       (SELECT round(extract(epoch FROM coalesce(replay_lag, '0'))::numeric, 3)
        FROM pg_stat_replication WHERE pid = active_pid) AS lag_seconds,
       pg_current_wal_lsn() - restart_lsn AS retained_wal_bytes, NULL AS missed_rows
FROM pg_replication_slots WHERE slot_name = :'publication';
