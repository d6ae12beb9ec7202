-- The timeline that this server is writing.
\ir ../setup.psql
SELECT ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::int AS timeline;
