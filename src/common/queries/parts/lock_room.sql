-- How many more locks one transaction can take, and still leave some to the others: "room".
-- Each unit of max_locks_per_transaction gives "per_unit", and "taken" are in use.
-- The table is sized for two holders of each lock, so more locks fit than its nominal size.
(SELECT per_unit * current_setting('max_locks_per_transaction')::int - taken AS room, taken, per_unit
 FROM (SELECT (1.3 * sum(current_setting(name)::int))::int
       FROM unnest('{max_connections,max_prepared_transactions,max_worker_processes,
                     max_wal_senders,autovacuum_max_workers}'::text[]) name) u (per_unit),
      (SELECT count(DISTINCT (database, relation)) FROM pg_locks
       WHERE NOT fastpath AND pid IS DISTINCT FROM pg_backend_pid()) t (taken))
