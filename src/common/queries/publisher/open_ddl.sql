-- The open transactions that may be changing one of the tables or, where relid is null, one of the
-- publications.  ATTACH PARTITION and ALTER PUBLICATION ... DROP TABLE hold ShareUpdateExclusiveLock
-- and an xid; VACUUM has no xid.  A change of a publication's options holds no lock, but shows in
-- its row's xmax.  The last three columns are those that syncpool_describe_transaction() takes.
\ir ../setup.psql
\ir variables.psql
WITH locks AS MATERIALIZED (
    SELECT * FROM pg_lock_status()
    WHERE granted AND (mode = 'ShareUpdateExclusiveLock' AND locktype = 'relation'
                       OR mode = 'ExclusiveLock' AND locktype = 'transactionid'))
SELECT r.relid, x.transactionid, x.pid, NULL::int AS seconds FROM locks x, LATERAL (
    SELECT a.relid FROM locks l,
    LATERAL (SELECT l.relation UNION ALL SELECT pg_partition_ancestors(l.relation)::oid) a (relid)
    WHERE l.virtualtransaction = x.virtualtransaction AND a.relid = ANY (:'oids'::oid[])
      AND l.database = :this_database
    UNION ALL
    SELECT NULL FROM pg_publication
    WHERE xmax = x.transactionid AND pubname::text = ANY (:'publications'::text[])) r
WHERE x.locktype = 'transactionid';
