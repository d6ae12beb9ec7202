-- The target runs the pool, and should be able to publish for the way back.
\ir ../setup.psql
\ir variables.psql
WITH pool AS (
    SELECT EXISTS (SELECT FROM pg_available_extensions WHERE name = 'pg_syncpool') AS installed,
           (SELECT setting::int FROM pg_settings WHERE name = 'syncpool.max_workers') AS workers)
SELECT problem, hint, is_warning FROM pool, LATERAL (VALUES
    (NOT installed, 'extension pg_syncpool is not available on the target',
     'Install the package on the target''s machine.', false),
    (installed AND workers IS NULL, 'pg_syncpool is not loaded on the target',
     'Add it to shared_preload_libraries there, and restart the server.', false),
    (workers < greatest(:'jobs'::int, 1), format('the target''s pool has only %s workers', workers),
     'Raise syncpool.max_workers there, and restart the server.', workers > 0),
    (:'jobs'::int = 0 AND current_setting('max_sync_workers_per_subscription') = '0',
     'max_sync_workers_per_subscription on the target is 0', 'Raise it, or give --jobs.', false),
    (current_setting('wal_level') <> 'logical',
     format('"switchover --reverse" will not work, as wal_level on the target is "%s"',
            current_setting('wal_level')),
     'For that, set wal_level = logical there, and restart the server.', true)
) f (found, problem, hint, is_warning)
WHERE found;
