-- For each table, a text that changes with whatever could change its rows past
-- replication, or the meaning of those that are sent: its name, files, columns
-- and their types and functions, key, triggers, parents and place in our publication, and the
-- stream itself.  A partitioned table depends on its partitions, and a regclass or its kin on every name.
\ir ../setup.psql
WITH aliases AS MATERIALIZED (SELECT oid FROM pg_type WHERE oid < 16384 AND typname ~ '^_?(reg|aclitem)'),
inner_aliases AS MATERIALIZED (
    SELECT FROM pg_type t
    WHERE oid >= 16384 AND (typbasetype IN (TABLE aliases) OR typrelid IN (
        SELECT attrelid FROM pg_attribute JOIN pg_class c ON c.oid = attrelid
        WHERE relkind = 'c' AND atttypid IN (TABLE aliases))) LIMIT 1)
SELECT name, r.oid, relkind = 'r' AS is_plain, a.*,
       concat_ws(' ', r.oid, relfilenode, (SELECT xmin FROM pg_type WHERE oid = reltype),
           (SELECT xmin FROM pg_namespace WHERE oid = relnamespace),
           CASE WHEN has_generated THEN (SELECT sum(xmin::text::bigint) FROM (
               SELECT xmin FROM pg_proc WHERE oid >= 16384 UNION ALL SELECT xmin FROM pg_ts_dict
               UNION ALL SELECT xmin FROM pg_ts_config_map) f) END,
           (SELECT sum(indexrelid::bigint) FROM pg_index WHERE indrelid = r.oid AND (indisprimary OR indisreplident)),
           (SELECT sum(xmin::text::bigint) FROM pg_attribute WHERE attrelid = r.oid AND attnum > 0),
           (SELECT sum(xmin::text::bigint) FROM pg_trigger
            WHERE tgrelid = r.oid AND tgname !~ '^syncpool_'),
           (SELECT sum(xmin::text::bigint) FROM pg_inherits WHERE inhrelid = r.oid),
           (SELECT m.oid FROM pg_publication_rel m WHERE prrelid = r.oid
            AND prpubid = (SELECT oid FROM pg_publication WHERE pubname = :'publication')),
           CASE WHEN relkind = 'p' OR has_alias THEN
               (SELECT sum(hashtextextended((oid, relnamespace, relname, CASE WHEN relispartition THEN relfilenode END,
                                             (SELECT xmin FROM pg_type t WHERE t.oid = reltype),
                                             (SELECT sum(xmin::text::bigint) FROM pg_inherits WHERE inhrelid = oid))::text, 0))
                FROM pg_class WHERE oid >= 16384 AND relkind NOT IN ('i', 't') AND relpersistence <> 't') END,
           CASE WHEN has_alias THEN (
               SELECT sum(hashtextextended(n::text, 0)) FROM (
                   SELECT oid, rolname, 0::oid FROM pg_roles
                   UNION ALL SELECT oid, nspname, 0 FROM pg_namespace WHERE nspname !~ '^(pg|syncpool)_'
                   UNION ALL SELECT oid, cfgname, cfgnamespace FROM pg_ts_config
                   UNION ALL SELECT oid, dictname, dictnamespace FROM pg_ts_dict
                   UNION ALL SELECT * FROM (
                       SELECT oid, proname, pronamespace FROM pg_proc
                       UNION ALL SELECT oid, typname, typnamespace FROM pg_type
                       UNION ALL SELECT oid, oprname, oprnamespace FROM pg_operator
                       UNION ALL SELECT oid, collname, collnamespace FROM pg_collation) o (oid, name, schema)
                   WHERE schema IN (SELECT oid FROM :schemas s)) n) END,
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
           bool_or(atttypid IN (TABLE aliases) OR atttypid >= 16384 AND EXISTS (TABLE inner_aliases)) AS has_alias,
           bool_or(:xml_path IN ('', '[]')) IS TRUE AS has_xml
    FROM pg_attribute a, LATERAL (SELECT '"' || replace(attname, '"', '""') || '"') q (quoted)
    WHERE attrelid = r.oid AND attnum > 0 AND NOT attisdropped AND attgenerated <> 'v') a
WHERE relkind IN ('r', 'p')
ORDER BY name;
