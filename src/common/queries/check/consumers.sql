-- Replication out of and into the publisher's database, apart from that to and from the
-- subscriber, whose slots.sql gives the variables.
\ir ../setup.psql
\if :{?read} \else \set read '{}' \endif
\if :{?kept} \else \set kept '{}' \endif
SELECT format('replication slot "%s" reads the publisher''s changes, and will get none that are made here',
              slot_name) AS problem,
       'Point its consumer at this server, or keep the publisher up to date.' AS hint
FROM pg_replication_slots
WHERE database = current_database() AND NOT temporary AND slot_name <> ALL (:'read')
  AND slot_name !~ '^(syncpool|pg_[0-9]+_sync)_'
UNION ALL
SELECT format('subscription "%s" writes to the publisher''s database', subname),
       'Move it to this server with the application.'
FROM pg_subscription WHERE subenabled AND subslotname <> ALL (:'kept') AND subdbid = :this_database
ORDER BY 1;
