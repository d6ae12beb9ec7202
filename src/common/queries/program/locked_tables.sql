-- The sessions that keep pg_dump from locking a table, or are about to.
\ir ../setup.psql
SELECT format('process %s has locked table "%s"', coalesce(pid, 0), label) AS blocker
FROM pg_locks JOIN :relations r ON r.oid = relation
WHERE database = :this_database AND mode = 'AccessExclusiveLock' AND relkind IN ('r', 'p')
LIMIT 1;
