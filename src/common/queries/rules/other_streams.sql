-- Replication into and out of the sender's database that is not ours.
\ir ../setup.psql
SELECT format('subscription "%s" writes to the %s', subname, :'label') AS problem,
       'Disable it: its apply worker cannot be kept out.' AS hint, false AS is_warning
FROM pg_subscription
WHERE subenabled AND subdbid = :this_database AND subname <> :'subscription'
UNION ALL
SELECT format('replication slot "%s" reads the changes of the %s, and will get none that are made '
              'on the %s', slot_name, :'label', :'other'),
       format('Point its consumer at the %s, or give --reverse.', :'other'), true
FROM pg_replication_slots
WHERE database = current_database() AND NOT temporary AND slot_name <> :'publication'
  AND slot_name !~ '^(syncpool|pg_[0-9]+_sync)_';
