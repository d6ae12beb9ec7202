-- What is sent of each relation: the types of its columns, and the key of a row that the stream changes.
\ir ../setup.psql
SELECT name, label,
       (SELECT json_object_agg(attname, format_type(atttypid, atttypmod)) FROM pg_attribute
        WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND attgenerated = '') AS types,
       (SELECT array_agg(attname) FROM :key k JOIN pg_attribute ON attnum = ANY (attnums)
        WHERE attrelid = c.oid AND is_identity AND relpersistence = 'p') AS key
FROM :relations c WHERE relkind IN ('r', 'm') AND has_data AND NOT in_extension;
