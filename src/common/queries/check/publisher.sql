-- The subscription's slot, and what the publisher has room for.  Slots and sessions whose names
-- match the pattern "ours" are the sync's own, and count as free.  The apply worker has a slot and
-- a WAL sender, or is going to.
\ir ../setup.psql
\if :{?slot} \else \set slot :subscription \endif
\if :{?ours} \else \set ours '^syncpool' \endif
SELECT j IS NOT NULL AS slot_exists, (j ->> 'wal_status' = 'lost') IS TRUE AS slot_lost,
       (j -> 'two_phase')::bool IS TRUE AS slot_two_phase,
       (SELECT count(*) FROM pg_largeobject_metadata) AS large_objects,

       current_setting('max_replication_slots') AS max_replication_slots,
       (SELECT count(*) + 1 FROM pg_replication_slots
        WHERE slot_name IS DISTINCT FROM :'slot' AND slot_name !~ :'ours') AS slots,

       current_setting('max_wal_senders') AS max_wal_senders,
       (SELECT count(*) + 1 FROM pg_stat_replication
        WHERE pid IS DISTINCT FROM (j ->> 'active_pid')::int AND (application_name ~ :'ours') IS NOT TRUE)
           AS senders,

       -- Few roles may see backend_type.
       current_setting('max_connections') AS max_connections,
       (SELECT count(*) FROM pg_stat_activity
        WHERE datid IS NOT NULL AND usesysid IS NOT NULL AND coalesce(backend_type = 'client backend', true)
          AND pid NOT IN (SELECT pid FROM pg_stat_replication) AND (application_name ~ :'ours') IS NOT TRUE)
       + CASE WHEN current_setting('is_superuser') = 'on' THEN 0
              ELSE current_setting('superuser_reserved_connections')::int END
       + coalesce((SELECT current_setting('reserved_connections')::int FROM pg_roles
                   WHERE rolname = 'pg_use_reserved_connections' AND NOT pg_has_role(oid, 'USAGE')), 0)
           AS connections
FROM (SELECT (SELECT to_jsonb(s) FROM pg_replication_slots s
              WHERE slot_name = :'slot' AND database = current_database())) s (j);
