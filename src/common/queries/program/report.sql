-- The rows of stream_of_pool.sql, subscribed_tables.sql and progress.sql, from syncpool.report.
\ir ../setup.psql
\if :{?report} \else \set report {} \endif
SELECT s.*, t.*, report -> 'progress' -> 0 ->> 'line' AS line
FROM CAST(:'report' AS json) report,
     json_to_recordset(report -> 'stream') s (health text, last_error text, lag_bytes text, lag_seconds text,
                                              retained_wal_bytes text, missed_rows text),
     json_to_recordset(report -> 'tables') t (tables_ready text, tables_total text);
