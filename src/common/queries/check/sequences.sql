-- All sequences, and whether each goes with one of the tables: if such a table, one of its
-- partitions or a table that it is a partition of owns it or draws on it.  The tables are those of
-- the subscription and of the array; the publications' schemas count whole.
\ir ../setup.psql
\if :{?subid} \else \set subid 0 \endif
\if :{?tables} \else \set tables '{}' \endif
\if :{?publications} \else \set publications '{}' \endif
WITH RECURSIVE parts AS (
    SELECT inhrelid, inhparent FROM pg_inherits WHERE (SELECT relispartition FROM pg_class WHERE oid = inhrelid)),
down (oid) AS (
    SELECT srrelid FROM pg_subscription_rel WHERE srsubid = :'subid'
    UNION SELECT inhrelid FROM down JOIN parts ON inhparent = oid),
tables (oid) AS (
    (TABLE down UNION SELECT unnest(:'tables'::oid[]))
    UNION SELECT inhparent FROM tables JOIN parts ON inhrelid = oid),
publications AS (
    SELECT oid, puballtables FROM pg_publication
    WHERE pubname::text IN (SELECT unnest(:'publications'::text[])))

-- Subqueries, not joins, keep the cost linear when the catalogs' statistics are out of date.
SELECT s.oid, (SELECT nspname FROM pg_namespace WHERE oid = s.relnamespace), s.relname,
       o.nspname AS table_schema, o.relname AS table_name, attname,
       o.relpersistence IS NOT DISTINCT FROM 'u' AS of_unlogged_table,
       s.oid IN (SELECT objid FROM pg_depend WHERE classid = 'pg_class'::regclass AND deptype = 'e')
           AS of_extension,
       (o.oid IN (TABLE tables) OR true IN (SELECT puballtables FROM publications)
\if :since_15
        OR s.relnamespace IN (SELECT pnnspid FROM pg_publication_namespace JOIN publications p ON p.oid = pnpubid)
\endif
        OR s.oid IN (SELECT refobjid FROM pg_depend
                     WHERE classid = 'pg_attrdef'::regclass AND refclassid = 'pg_class'::regclass
                       AND refobjsubid = 0
                       AND ((SELECT adrelid FROM pg_attrdef WHERE oid = objid) IN (TABLE tables)) IS TRUE))
           IS TRUE AS goes_with_tables
FROM pg_class s LEFT JOIN LATERAL (
    SELECT t.oid, (SELECT nspname FROM pg_namespace WHERE oid = t.relnamespace), t.relname, t.relpersistence,
           (SELECT attname FROM pg_attribute WHERE attrelid = t.oid AND attnum = refobjsubid)
    FROM pg_depend JOIN pg_class t ON t.oid = refobjid
    WHERE classid = 'pg_class'::regclass AND objid = s.oid AND deptype IN ('a', 'i')
      AND (refclassid = 'pg_class'::regclass) IS TRUE LIMIT 1) o ON true
WHERE s.relkind = 'S' AND s.relpersistence <> 't'
ORDER BY 2, 3;
