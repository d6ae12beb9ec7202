-- Has a row while a transaction may yet use the capture, whose event triggers were dropped at "since".
-- It holds a lock on one of its tables, or its statement is older and has locked a table as DDL does.
\ir ../setup.psql
\if :{?since} \else \set since -infinity \endif
SELECT true FROM pg_locks
WHERE database = :this_database AND locktype = 'relation' AND pid IS DISTINCT FROM pg_backend_pid()
  AND (relation IN (SELECT oid FROM pg_class WHERE relnamespace = to_regnamespace('syncpool_migration')
                                               AND relname NOT IN ('armed', 'written'))
       OR mode = 'AccessExclusiveLock' AND granted
          AND pid IN (SELECT pid FROM pg_stat_activity WHERE state = 'active' AND query_start < :'since'));
