-- Who has had a lock on a table for longest, for a message.
\ir ../setup.psql
\if :{?table} \else \set table pg_class \endif
SELECT format('%s has a lock on table %s', coalesce('process ' || pid, 'a prepared transaction'),
              relation::regclass) AS blocker
FROM pg_locks l LEFT JOIN pg_stat_activity USING (pid)
WHERE granted AND database = :this_database AND relation = to_regclass(:'table')
  AND pid IS DISTINCT FROM pg_backend_pid()
ORDER BY xact_start NULLS FIRST LIMIT 1;
