-- The CHECK constraints that are to be parked while this server follows another.
\ir ../setup.psql
SELECT key, oid, is_parked, pg_get_constraintdef(oid) AS definition FROM :checks c
WHERE may_vary ORDER BY key;
