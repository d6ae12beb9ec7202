-- The timeline that a primary is writing.
(SELECT ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::int)
