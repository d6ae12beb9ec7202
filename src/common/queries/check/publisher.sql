-- The state of the subscription's slot, and the number of large objects.
\ir ../setup.psql
\if :{?slot} \else \set slot :subscription \endif
SELECT j IS NOT NULL AS slot_exists, (j ->> 'wal_status' = 'lost') IS TRUE AS slot_lost,
       (j -> 'two_phase')::bool IS TRUE AS slot_two_phase,
       (SELECT count(*) FROM pg_largeobject_metadata) AS large_objects
FROM (SELECT (SELECT to_jsonb(s) FROM pg_replication_slots s
              WHERE slot_name = :'slot' AND database = current_database())) s (j);
