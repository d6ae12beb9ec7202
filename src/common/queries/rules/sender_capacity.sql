-- Each database takes a slot and a WAL sender, and the pool one more of each at least.
\ir ../setup.psql
\ir variables.psql
WITH ours AS (
    SELECT active FROM pg_replication_slots
    WHERE slot_name = :'publication'
       OR slot_name ~ '^migrate_' AND :forward = (slot_name !~ '_back$')
          AND :'databases'::jsonb ? database),
wanted AS (SELECT greatest(jsonb_array_length(:'databases'), 1) AS streams)
SELECT format('the %s has too few free %s (%s is %s)', :'label', what, name,
              current_setting(name)) AS problem,
       format('Run ALTER SYSTEM SET %s = %s there, and restart the server.', name, needed) AS hint
FROM wanted, LATERAL (VALUES
    ('replication slots', 'max_replication_slots',
     (SELECT count(*) FROM pg_replication_slots) - (SELECT count(*) FROM ours) + streams + 1),
    ('WAL senders', 'max_wal_senders',
     (SELECT count(*) FROM pg_stat_replication) - (SELECT count(*) FROM ours)
     -- Another migration's apply worker may be about to connect.
     + (SELECT count(*) FROM pg_replication_slots WHERE slot_name ~ '^migrate_' AND NOT active)
     + streams + 1)
) f (what, name, needed)
WHERE needed > current_setting(name)::int AND (SELECT count(*) FROM ours) < streams;
