-- pg_replication_slots, with nulls for the columns that a version lacks.
(SELECT r.* FROM pg_replication_slots s, json_to_record(to_json(s)) r (
     slot_name name, database name, active_pid int, catalog_xmin xid, restart_lsn pg_lsn,
     confirmed_flush_lsn pg_lsn, wal_status text, safe_wal_size int8, two_phase bool, conflicting bool,
     invalidation_reason text, failover bool))
