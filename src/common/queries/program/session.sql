-- Completes the settings of settings.c for a session of the program.
--
-- A superuser keeps the application's triggers, event triggers too, out of our
-- work.  The checks of the client free our lock if we are killed in mid-statement.
\ir ../setup.psql
\if :{?client_encoding} \else \set client_encoding UTF8 \endif
SELECT pg_backend_pid() AS pid, superuser,
       concat_ws(' ', extract(epoch FROM pg_postmaster_start_time()), current_setting('port'),
                 :this_database) AS identity,
       concat(extract(epoch FROM pg_stat_get_bgwriter_stat_reset_time())) AS last_crash,
       (SELECT count(set_config(name, value, false))
        FROM (VALUES ('client_encoding', coalesce(:'client_encoding', current_setting('server_encoding'))),
                     ('default_transaction_read_only', 'off'),
                     ('synchronous_commit', 'on'),
                     ('row_security', 'off'),
                     ('tcp_keepalives_idle', '30'),
                     ('tcp_keepalives_interval', '10'),
\if :since_14
                     ('client_connection_check_interval',
                      CASE WHEN version() !~ 'Visual C|mingw' THEN '1s' ELSE '0' END),
\endif
\if :since_17
                     ('event_triggers', CASE WHEN superuser THEN 'off' END),
\endif
                     ('syncpool_migration.writer', 'on'),
                     ('session_replication_role', CASE WHEN superuser THEN 'replica' END))
             s (name, value)
        WHERE value IS NOT NULL) AS settings
FROM CAST(current_setting('is_superuser') AS bool) superuser;
