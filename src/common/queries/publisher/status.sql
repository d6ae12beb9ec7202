-- The publisher's position and time, and the state of a subscription's slots: its own, the pool's
-- in the array "pool_slots", and those of core's sync, which match the pattern "core_slots".
\ir ../setup.psql
\ir variables.psql
\if :{?slot} \else \set slot :subscription \endif
\if :{?pool_slots} \else \set pool_slots '{}' \endif
\if :{?core_slots} \else \set core_slots '^pg_[0-9]+_sync_' \endif
SELECT CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_flush_lsn() END AS position,
       (extract(epoch FROM clock_timestamp() - '2000-01-01 00:00+00') * 1000000)::int8 AS time,
       -- 12 has no min(pg_lsn).
       (array_agg(confirmed_flush_lsn) FILTER (WHERE own))[1] AS confirmed,
       (array_agg(restart_lsn ORDER BY restart_lsn))[1] AS restart,
       min(CASE WHEN wal_status = 'lost' OR safe_wal_size < 0 THEN 0 ELSE safe_wal_size END) AS safe_bytes,
       count(*) FILTER (WHERE own AND wal_status IS DISTINCT FROM 'lost') = 0 AS slot_is_gone
FROM :slots s, LATERAL (SELECT slot_name = :'slot') o (own)
WHERE database = current_database()
  AND (own OR slot_name::text = ANY (:'pool_slots'::text[]) OR slot_name ~ :'core_slots');
