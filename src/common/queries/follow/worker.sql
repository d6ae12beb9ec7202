-- Whether the apply worker is past a position, or has not stayed up since the time when we asked.
\ir ../setup.psql
\if :{?mark} \else \set mark 0/0 \endif
\if :{?since} \else \set since now \endif
SELECT coalesce(bool_or(received_lsn >= :'mark'), false) AS caught_up,
       count(pid) = 0 AND clock_timestamp() > :'since'::timestamptz + interval '5s'
           + 2 * current_setting('wal_retrieve_retry_interval')::interval AS failing
FROM pg_stat_subscription w JOIN pg_subscription s ON s.oid = subid AND relid IS NULL
WHERE s.subname = :'subscription' AND subdbid = :this_database;
