-- The sender's relations whose rows may not arrive exactly, among these if any are named; see inexact.c.
--
--   has_xml     in a column, or in an array; "deep_xml" within another type
--   has_twins   it has no key, and a type of which two values can be equal and not the same
--   computes    it has a stored generated column
--   patch       gives rows that were sent their XML back, if it has a key to find them by
--   counter     differs after any write that matters, or is null
--   recent      selects the rows that are written from now on, and some more
\ir ../setup.psql
\if :{?tables} \else \set tables {} \endif
SELECT name, label, a.*, counter, format('WHERE age(xmin) <= age(xid %L)', horizon) AS recent
FROM (SELECT * FROM :relations r
      WHERE relkind IN ('r', 'm') AND has_data AND (name = ANY (:'tables') OR :'tables' = '{}')

        -- Most tables have a primary key and only plain columns, which is quick to tell.
        AND (oid IN (SELECT attrelid FROM pg_attribute WHERE attrelid >= 16384 AND attnum > 0
                       AND (atttypid IN ('xml'::regtype, 'xml[]'::regtype) OR atttypid >= 10000 OR attgenerated <> ''))
             OR relreplident <> 'd'
             OR oid NOT IN (SELECT indrelid FROM pg_index WHERE indisprimary AND indimmediate AND indisvalid))
      OFFSET 0) c
LEFT JOIN LATERAL :key k ON true,
LATERAL (
    SELECT bool_or(is_xml) AS has_xml, bool_or(path NOT IN ('', '[]')) IS TRUE AS deep_xml,
           attnums IS NULL AND NOT bool_and(
               atttypid = ANY ('{bool,int2,int4,int8,oid,money,uuid,bytea,date,time,timestamp,timestamptz,
                                 inet,cidr,macaddr}'::regtype[])
               OR atttypid = 'numeric'::regtype AND atttypmod >= 0
               OR (atttypid IN ('text'::regtype, 'varchar'::regtype)
                   OR atttypid = 'bpchar'::regtype AND atttypmod >= 0)
                  AND (SELECT collisdeterministic FROM pg_collation WHERE oid = attcollation)) AS has_twins,
           bool_or(attgenerated = 's') AS computes,

           -- The equality of an extension's type is not in pg_catalog.
           CASE WHEN bool_and(atttypid < 10000 OR (SELECT typcategory IN ('E', 'N', 'S') FROM pg_type
                                                   WHERE oid = atttypid)) FILTER (WHERE in_key) THEN
               'UPDATE pg_temp.syncpool_rows r SET '
               || string_agg(format('%s = (s.sent).%1$s', quoted), ', ') FILTER (WHERE is_written)
               || ' FROM pg_temp.syncpool_sent s WHERE '
               || string_agg(format('r.%s OPERATOR(pg_catalog.=) (s.sent).%1$s', quoted), ' AND ')
                      FILTER (WHERE in_key)
               || ' AND ('
               || string_agg(format('r.%s::text%s IS DISTINCT FROM (s.sent).%1$s::text%2$s', quoted, path), ' OR ')
                      FILTER (WHERE is_written)
               || ')' END AS patch
    FROM pg_attribute a, LATERAL :xml_path x (path),
         LATERAL (SELECT '"' || replace(attname, '"', '""') || '"', attnum = ANY (attnums),
                         path IN ('', '[]') IS TRUE, path IN ('', '[]') AND attgenerated = '')
             d (quoted, in_key, is_xml, is_written)
    WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped) a,
(SELECT *, txid_snapshot_xmin(txid_current_snapshot()) % 4294967296 AS horizon FROM :write_counting w OFFSET 0) w,
LATERAL (SELECT CASE WHEN counts THEN
             concat_ws(' ', epoch, oid, pg_stat_get_tuples_updated(oid), pg_stat_get_tuples_deleted(oid),
                       CASE WHEN has_xml OR computes THEN pg_stat_get_tuples_inserted(oid) END) END) n (counter)
WHERE has_xml OR deep_xml OR has_twins OR computes
ORDER BY name;
