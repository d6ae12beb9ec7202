-- What decides on a row's partition, and may differ between servers: for a hash, each type that
-- is hashed by an OID; and for ranges or hashes of text, a null in its place.
(WITH RECURSIVE keys AS (
     SELECT partrelid, partstrat, collation_id, coalesce(atttypid, opcintype) AS type
     FROM pg_partitioned_table,
          unnest(partattrs::int2[], partclass::oid[], partcollation::oid[]) k (key, class, collation_id)
          JOIN pg_opclass o ON o.oid = class
          LEFT JOIN LATERAL (SELECT atttypid FROM pg_attribute
                             WHERE attrelid = partrelid AND attnum = key) a ON true
     WHERE partstrat = 'r' OR partstrat = 'h' AND o.oid < 16384),
 hashed (partrelid, type) AS (
     SELECT partrelid, type FROM keys WHERE partstrat = 'h'
     UNION
     SELECT partrelid, part FROM hashed JOIN pg_type t ON t.oid = type, LATERAL (
         VALUES (typbasetype), (typelem)
         UNION ALL SELECT rngsubtype FROM pg_range WHERE rngtypid = type
         UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0) p (part))
 SELECT partrelid, 'h'::"char" AS strategy, type FROM hashed JOIN pg_type t ON t.oid = type
 WHERE typtype = 'e' OR typnamespace = 'pg_catalog'::regnamespace AND typname ~ '^(reg|anyenum$)'
 UNION
 SELECT partrelid, partstrat, NULL FROM keys WHERE collation_id = 100 OR partstrat = 'h' AND collation_id <> 0)
