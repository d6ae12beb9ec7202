-- For each table, a text that changes with whatever could change its rows past
-- replication, or the meaning of those that are sent: its name, files, columns
-- and their types, triggers, parents and place in our publication, and the stream itself.
\ir ../setup.psql
SELECT name, r.oid, relkind = 'r' AS is_plain, 
       EXISTS (SELECT FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
               WHERE attrelid = r.oid AND 'xml'::regtype IN (t.oid, typelem, typbasetype)) AS has_xml,
       ARRAY(SELECT '"' || replace(attname, '"', '""') || '"' FROM pg_attribute
             WHERE attrelid = r.oid AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
             ORDER BY attname) AS columns,
       concat_ws(' ', r.oid, relfilenode, (SELECT xmin FROM pg_type WHERE oid = reltype),
           (SELECT sum(xmin::text::bigint) FROM pg_attribute WHERE attrelid = r.oid AND attnum > 0),
           (SELECT sum(xmin::text::bigint) FROM pg_trigger
            WHERE tgrelid = r.oid AND tgname !~ '^syncpool_'),
           (SELECT sum(xmin::text::bigint) FROM pg_inherits WHERE inhrelid = r.oid),
           (SELECT m.oid FROM pg_publication_rel m WHERE prrelid = r.oid
            AND prpubid = (SELECT oid FROM pg_publication WHERE pubname = :'publication')),
           :stream_version,
           (SELECT sum(xmin::text::bigint) FROM pg_enum),
           (SELECT sum(a.xmin::text::bigint) FROM pg_class c JOIN pg_attribute a ON attrelid = c.oid
            WHERE c.relkind = 'c'),
           :timeline) AS signature
FROM :relations r WHERE relkind IN ('r', 'p')
ORDER BY name;
