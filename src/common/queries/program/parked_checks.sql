-- The CHECK constraints that are parked, with the names that the model gives their objects.
\ir ../setup.psql
SELECT oid, CASE conrelid WHEN 0 THEN 'type:' || contypid::regtype
                          ELSE format('constraint:%I on %s', conname, conrelid::regclass) END AS name
FROM :checks c WHERE is_parked;
