-- The tables that a transaction after this one has created, renamed or given other columns or fields.
-- Vacuum, privileges and our guards leave the row type alone.
\ir ../setup.psql
\if :{?xid} \else \set xid 3 \endif
SELECT r.oid FROM :relations r, age((:'xid'::bigint % 4294967296)::text::xid) since
WHERE relkind = 'r' AND has_data
  AND (reltype IN (SELECT oid FROM pg_type WHERE age(xmin) BETWEEN 0 AND since)
       OR relnamespace IN (SELECT oid FROM pg_namespace WHERE age(xmin) BETWEEN 0 AND since)
       OR r.oid IN (SELECT attrelid FROM pg_attribute WHERE age(xmin) BETWEEN 0 AND since)
       OR r.oid IN (SELECT attrelid FROM pg_attribute WHERE atttypid >= 16384) AND EXISTS (
           SELECT FROM pg_attribute a JOIN pg_class c ON c.oid = attrelid
           WHERE c.relkind = 'c' AND age(a.xmin) BETWEEN 0 AND since));
