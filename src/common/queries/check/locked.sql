-- The tables that a reader would have to wait for, and those above them.
\ir ../setup.psql
WITH RECURSIVE locked AS (
    SELECT relation FROM pg_locks
    WHERE locktype = 'relation' AND mode = 'AccessExclusiveLock' AND database = :this_database
    UNION
    SELECT inhparent FROM locked JOIN pg_inherits ON inhrelid = relation
    JOIN pg_class c ON c.oid = relation AND c.relispartition)
TABLE locked;
