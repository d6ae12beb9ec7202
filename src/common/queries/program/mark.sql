-- Writes a mark into the WAL, after every commit so far.  Its own commit flushes
-- the asynchronous ones.  Also has its transaction, if all older ones have ended.
\ir ../setup.psql
SELECT set_config('synchronous_commit', 'local', true),
       pg_logical_emit_message(true, 'pg_syncpool', '') AS position,
       CASE WHEN txid_snapshot_xmin(txid_current_snapshot()) = txid_current()
            THEN txid_current() END AS xid;
