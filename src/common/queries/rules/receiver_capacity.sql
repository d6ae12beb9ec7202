-- Each database takes an apply worker and an origin.  The pool takes a launcher, and at
-- least one worker with an origin.
\ir ../setup.psql
\ir variables.psql
WITH subscriptions AS (
    SELECT subenabled,
           subname = :'subscription' AND datname = :'dbname'
           OR subname ~ '^migrate_' AND :forward = (subname !~ '_back$')
              AND :'databases'::jsonb ? datname AS ours
    FROM pg_subscription JOIN pg_database d ON d.oid = subdbid),
counts AS (
    SELECT greatest(jsonb_array_length(:'databases'), 1) AS streams,
           count(*) FILTER (WHERE ours) AS begun,
           count(*) FILTER (WHERE subenabled AND ours IS NOT TRUE) AS others
    FROM subscriptions),
-- Background workers that stay, apart from those of replication.
resident AS (
    SELECT count(*) AS workers FROM pg_stat_activity
    WHERE backend_type !~ ('^(client backend|autovacuum|background writer|checkpointer|archiver|'
        'startup|wal(writer|sender|receiver|summarizer)$|io worker|slotsync|parallel worker|'
        'logical replication|syncpool )'))
SELECT format('the %s has too few %s (%s is %s)', :'label', what, name,
              current_setting(name)) AS problem,
       format('Run ALTER SYSTEM SET %s = %s there, and restart the server.', name, needed) AS hint
FROM counts, resident, LATERAL (VALUES
    ('apply workers', 'max_logical_replication_workers', others + streams),
    ('background workers', 'max_worker_processes',
     workers + 1 + others + streams + 2 * :forward::int),
    ('replication origins',
     CASE WHEN :'since_18' THEN 'max_active_replication_origins' ELSE 'max_replication_slots' END,
     others + streams + :forward::int)
) f (what, name, needed)
WHERE needed > current_setting(name)::int AND begun < streams;
