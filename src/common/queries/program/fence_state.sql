-- What the fence replaces.
\ir ../setup.psql
SELECT datconnlimit AS connection_limit,
       (SELECT split_part(setting, '=', 2) FROM pg_db_role_setting, unnest(setconfig) setting
        WHERE setdatabase = d.oid AND setrole = 0
          AND starts_with(setting, 'default_transaction_read_only=')) AS read_only
FROM pg_database d WHERE datname = current_database();
