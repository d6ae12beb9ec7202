-- The partitioned tables whose rows may belong in other partitions on another server.  "labels"
-- has the OIDs of a hashed enum's, which its copy can be given unless an extension creates it.
-- Under a nondeterministic collation the hash is that of ICU's sort key.
\ir ../setup.psql
SELECT name, label, strategy, format_type(type, NULL) AS hashed_type, d.*,
       (SELECT jsonb_object_agg(enumlabel, e.oid) FROM pg_enum e WHERE enumtypid = type) AS labels,
       EXISTS (SELECT FROM pg_type o WHERE oid = type AND :is_own) AS is_dumped,
       (SELECT pg_collation_actual_version(oid) FROM pg_collation WHERE collname = 'und-x-icu' AND EXISTS (
            SELECT FROM pg_partitioned_table p JOIN pg_collation c ON c.oid = ANY (partcollation)
            WHERE p.partrelid = k.partrelid AND NOT c.collisdeterministic) LIMIT 1) AS icu_version
FROM :partition_keys k JOIN :relations r ON r.oid = partrelid, :default_order d
WHERE EXISTS (SELECT FROM pg_inherits JOIN :relations l ON l.oid = inhrelid
              WHERE inhparent = partrelid AND has_data);
