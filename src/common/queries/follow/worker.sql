-- Whether the apply worker is past a position; or, since the time when we asked, has rejected a
-- change or has had time to start and is not running.
\ir ../setup.psql
\if :{?mark} \else \set mark 0/0 \endif
\if :{?since} \else \set since now \endif
SELECT coalesce(bool_or(received_lsn >= :'mark'), false) AS caught_up,
       ((syncpool_migration.rejection()->>'at')::timestamptz > :'since') IS TRUE
       OR count(pid) = 0 AND clock_timestamp() > :'since'::timestamptz + interval '2s'
           + 2 * current_setting('wal_retrieve_retry_interval')::interval AS stuck
FROM pg_stat_subscription w JOIN pg_subscription s ON s.oid = subid AND relid IS NULL
WHERE s.subname = :'subscription' AND subdbid = :this_database;
