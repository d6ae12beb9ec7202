-- For each table, a text that changes with whatever could change its rows past
-- replication, or the meaning of those that are sent: its name, files, columns
-- and their types and functions, triggers, parents and place in our publication, and the
-- stream itself.  A partitioned table depends on its partitions, and a regclass on every name.
\ir ../setup.psql
SELECT name, r.oid, relkind = 'r' AS is_plain, a.*,
       concat_ws(' ', r.oid, relfilenode, (SELECT xmin FROM pg_type WHERE oid = reltype),
           (SELECT xmin FROM pg_namespace WHERE oid = relnamespace),
           CASE WHEN has_generated THEN (SELECT sum(xmin::text::bigint) FROM pg_proc WHERE oid >= 16384) END,
           (SELECT sum(xmin::text::bigint) FROM pg_attribute WHERE attrelid = r.oid AND attnum > 0),
           (SELECT sum(xmin::text::bigint) FROM pg_trigger
            WHERE tgrelid = r.oid AND tgname !~ '^syncpool_'),
           (SELECT sum(xmin::text::bigint) FROM pg_inherits WHERE inhrelid = r.oid),
           (SELECT m.oid FROM pg_publication_rel m WHERE prrelid = r.oid
            AND prpubid = (SELECT oid FROM pg_publication WHERE pubname = :'publication')),
           CASE WHEN relkind = 'p' OR has_regclass THEN
               (SELECT sum(hashtextextended((oid, relnamespace, relname, CASE WHEN relispartition THEN relfilenode END,
                                             (SELECT sum(xmin::text::bigint) FROM pg_inherits WHERE inhrelid = oid))::text, 0))
                FROM pg_class WHERE oid >= 16384 AND relkind NOT IN ('i', 't') AND relpersistence <> 't') END,
           :stream_version,
           (SELECT sum(xmin::text::bigint) FROM pg_enum),
           (SELECT sum(a.xmin::text::bigint) FROM pg_type t JOIN pg_attribute a ON attrelid = typrelid
            WHERE typrelid >= 16384 AND ARRAY[t.oid, typarray] && ARRAY(
                SELECT DISTINCT refobjid FROM pg_depend
                WHERE refclassid = 'pg_type'::regclass AND deptype = 'n'
                  AND classid IN ('pg_class'::regclass, 'pg_type'::regclass)))) AS signature
FROM :relations r, LATERAL (
    SELECT coalesce(array_agg(quoted ORDER BY attname) FILTER (WHERE attgenerated = ''), '{}') AS columns,
           coalesce(array_agg(quoted ORDER BY attname), '{}') AS stored_columns,
           bool_or(attgenerated = 's') IS TRUE AS has_generated,
           bool_or(atttypid IN ('regclass'::regtype, 'regclass[]'::regtype)) AS has_regclass,
           bool_or(:xml_path IN ('', '[]')) IS TRUE AS has_xml
    FROM pg_attribute a, LATERAL (SELECT '"' || replace(attname, '"', '""') || '"') q (quoted)
    WHERE attrelid = r.oid AND attnum > 0 AND NOT attisdropped AND attgenerated <> 'v') a
WHERE relkind IN ('r', 'p')
ORDER BY name;
