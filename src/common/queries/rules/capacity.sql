-- Is there room for each database's stream, and for the workers of a sync?  Of each limit so
-- much is "taken" once the streams run, and each worker takes "each".  Room for fewer workers
-- than are wanted is a warning.  The program asks only until its streams exist.
\ir ../setup.psql
\ir variables.psql
WITH wanted AS (SELECT greatest(jsonb_array_length(:'databases'), 1) AS streams, :'workers'::int AS workers),
\if :is_sender
ours AS (
    SELECT slot_name, active_pid FROM pg_replication_slots
    WHERE slot_name = coalesce(:'slot', :'publication')
       OR slot_name ~ '^migrate_' AND :forward = (slot_name !~ '_back$') AND :'databases'::jsonb ? database),
others AS (
    SELECT slot_name, active FROM pg_replication_slots
    WHERE slot_name NOT IN (SELECT slot_name FROM ours) AND (slot_name ~ :'own_names') IS NOT TRUE),
sessions AS (
    SELECT pid IN (SELECT pid FROM pg_stat_replication) AS sends, * FROM pg_stat_activity
    WHERE (application_name ~ :'own_names') IS NOT TRUE AND NOT EXISTS (SELECT FROM ours WHERE active_pid = pid)),
limits (what, name, taken, each) AS (
    -- The way back has a spare slot for a moment.
    SELECT 'replication slots', 'max_replication_slots', count(*) + (NOT :forward)::int, 1 FROM others
    UNION ALL
    -- Another migration's apply worker may be about to connect.
    SELECT 'WAL senders', 'max_wal_senders', count(*) + (NOT :forward)::int
           + (SELECT count(*) FROM others WHERE slot_name ~ '^migrate_' AND NOT active), :'senders_each'::int
    FROM sessions WHERE sends
    UNION ALL
    -- Few roles may see backend_type.  A stream takes no connection.
    SELECT 'connections', 'max_connections', count(*) - (SELECT streams FROM wanted)
           + CASE WHEN current_setting('is_superuser') = 'on' THEN 0
                  ELSE current_setting('superuser_reserved_connections')::int END
           + coalesce((SELECT current_setting('reserved_connections')::int FROM pg_roles
                       WHERE rolname = 'pg_use_reserved_connections' AND NOT pg_has_role(oid, 'USAGE')), 0),
           :'connections_each'::int
    FROM sessions
    WHERE datid IS NOT NULL AND usesysid IS NOT NULL AND coalesce(backend_type = 'client backend', true) AND NOT sends
    HAVING :'connections_each'::int > 0)
\else
subscriptions AS (
    SELECT subenabled, subname = :'subscription' AND datname = :'dbname'
           OR subname ~ '^migrate_' AND :forward = (subname !~ '_back$') AND :'databases'::jsonb ? datname AS is_ours
    FROM pg_subscription JOIN pg_database d ON d.oid = subdbid),
ours AS (SELECT FROM subscriptions WHERE is_ours),
others AS (SELECT FROM subscriptions WHERE subenabled AND is_ours IS NOT TRUE),
limits (what, name, taken, each) AS (
    SELECT 'apply workers', 'max_logical_replication_workers', count(*), :'apply_workers_each'::int FROM others
    UNION ALL
    -- Those that stay, and the launchers of replication and of the pool.
    SELECT 'background workers', 'max_worker_processes',
           count(*) + 1 + :forward::int + (SELECT count(*) FROM others), 1
    FROM pg_stat_activity
    WHERE backend_type !~ ('^(client backend|autovacuum|background writer|checkpointer|archiver|'
        'startup|wal(writer|sender|receiver|summarizer)$|io worker|slotsync|parallel worker|'
        'logical replication|syncpool )')
    UNION ALL
    SELECT 'replication origins',
           CASE WHEN :'since_18' THEN 'max_active_replication_origins' ELSE 'max_replication_slots' END,
           count(*) - (SELECT count(*) FROM ours), 1
    FROM pg_replication_origin WHERE roname !~ '^(syncpool|pg_[0-9]+)_')
\endif
SELECT format('the %s has %s (%s is %s)', :'label',
              CASE WHEN room > 0 THEN format('%s for only %s of %s sync workers', what, room, workers)
                   ELSE 'too few ' || what END, name, setting) AS problem,
       format('Run ALTER SYSTEM SET %s = %s there, and restart the server.', name, needed) AS hint,
       room > 0 AS is_warning
FROM limits, wanted, CAST(current_setting(name) AS int) setting,
     LATERAL (SELECT taken + streams + workers * each, (setting - taken - streams) / greatest(each, 1)) n (needed, room)
WHERE needed > setting AND ((SELECT count(*) FROM ours) < streams OR :'own_names' IS NOT NULL);
