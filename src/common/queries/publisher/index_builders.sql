-- The tables on which an open transaction may be running CREATE INDEX or CREATE STATISTICS.  Those
-- hold one of these locks, and an xid, which VACUUM has not.
\ir ../setup.psql
\ir variables.psql
WITH RECURSIVE asked AS :by_oid, :tree, locks AS MATERIALIZED (SELECT * FROM pg_locks WHERE granted)
SELECT i, 'an open transaction may be creating an index on the table' AS reason
FROM tree JOIN locks ON relation = tree.oid AND mode IN ('ShareLock', 'ShareUpdateExclusiveLock')
WHERE database = :this_database
  AND virtualtransaction IN (SELECT virtualtransaction FROM locks WHERE locktype = 'transactionid');
