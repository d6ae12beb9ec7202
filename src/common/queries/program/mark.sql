-- Writes a mark into the WAL, after every commit so far.  Its own commit flushes
-- the asynchronous ones.  Also has its transaction, and whether all older ones have ended.
\ir ../setup.psql
SELECT set_config('synchronous_commit', 'local', true),
       pg_logical_emit_message(true, 'pg_syncpool', '') AS position,
       txid_snapshot_xmin(txid_current_snapshot()) = txid_current() AS is_oldest, txid_current() AS xid;
