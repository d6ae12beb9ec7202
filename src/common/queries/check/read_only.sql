-- Why the application could not write to this database.
\ir ../setup.psql
SELECT problem, 'Open it to the application as the last step. "pg_syncpool switchover" does that for a '
                'database that it has closed.' AS hint
FROM pg_database d, LATERAL (SELECT CASE
    WHEN pg_is_in_recovery() THEN 'this server is a standby'
    WHEN datconnlimit = 0 THEN 'this database has a connection limit of 0'
    WHEN coalesce((SELECT split_part(s, '=', 2) FROM pg_db_role_setting, unnest(setconfig) s
                   WHERE setdatabase = d.oid AND setrole = 0 AND s ^@ 'default_transaction_read_only='),
                  (SELECT reset_val FROM pg_settings
                   WHERE name = 'default_transaction_read_only' AND source = 'configuration file'))::bool
    THEN 'this database is read-only by default' END) p (problem)
WHERE oid = :this_database AND problem IS NOT NULL;
