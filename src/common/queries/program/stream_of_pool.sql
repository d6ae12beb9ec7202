-- The same as stream.sql, as the extension on the subscriber knows it.
\ir ../setup.psql
SELECT health, last_error, lag_bytes, round(extract(epoch FROM lag)::numeric, 3) AS lag_seconds,
       retained_wal_bytes, to_jsonb(s) ->> 'missed_rows' AS missed_rows
FROM syncpool.get_status(:'subscription') s;
