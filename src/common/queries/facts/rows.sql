-- What the stream has of each table: the types of its columns, and the key of a changed row.
\ir ../setup.psql
SELECT name, label,
       (SELECT json_object_agg(attname, format_type(atttypid, atttypmod)) FROM pg_attribute
        WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND attgenerated = '') AS types,
       (SELECT array_agg(attname) FROM :key k JOIN pg_attribute ON attnum = ANY (attnums)
        WHERE attrelid = c.oid AND is_identity) AS key
FROM :relations c WHERE relkind = 'r' AND relpersistence = 'p' AND has_data AND NOT in_extension;
