-- The sender still keeps the changes that the receiver has not had.
\ir ../setup.psql
\ir variables.psql
SELECT format('the %s is not being kept up to date: replication slot "%s" is missing or lost',
              :'other', :'publication') AS problem,
       CASE WHEN :forward THEN 'Run "pg_syncpool finish", and migrate to a new database.'
            ELSE 'Only "switchover --reverse" keeps a way back.' END AS hint
WHERE NOT EXISTS (SELECT FROM pg_replication_slots s
                  WHERE slot_name = :'publication' AND database = current_database()
                    AND to_jsonb(s) ->> 'wal_status' IS DISTINCT FROM 'lost');
