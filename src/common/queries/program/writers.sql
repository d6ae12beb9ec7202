-- Where writes.sql has to look, and the tables that open transactions of sessions
-- other than ours have written to.
\ir ../setup.psql
\if :{?spare_pid} \else \set spare_pid 0 \endif
SELECT EXISTS (SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
               WHERE (nspname, relname) = ('syncpool_migration', 'written')
                 AND has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT'))
           AS guarded,
       EXISTS (SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
               WHERE (nspname, relname) = ('syncpool', 'write_catalog')
                 AND has_table_privilege(c.oid, 'SELECT')) AS extension,
       ARRAY(SELECT relation FROM pg_locks l
             WHERE database = :this_database AND mode = 'RowExclusiveLock' AND relation >= 16384
               AND (SELECT relkind IN ('r', 'p') FROM pg_class WHERE oid = relation)
               AND (l.pid IS NULL OR l.pid IN (
                    SELECT pid FROM :other_sessions s
                    WHERE backend_xid IS NOT NULL AND pid <> :'spare_pid'
                      AND backend_type !~* '^syncpool |^logical replication|launcher|scheduler'))) AS open;
