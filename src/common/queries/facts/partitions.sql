-- The partitioned tables whose rows may belong in other partitions on another server.  "labels"
-- has the OIDs of a hashed enum's, which its copy can be given unless an extension creates it.
\ir ../setup.psql
SELECT name, label, strategy, format_type(type, NULL) AS hashed_type, d.*,
       (SELECT jsonb_object_agg(enumlabel, e.oid) FROM pg_enum e WHERE enumtypid = type) AS labels,
       EXISTS (SELECT FROM pg_type o WHERE oid = type AND :is_own) AS is_dumped
FROM :partition_keys k JOIN :relations r ON r.oid = partrelid, :default_order d
WHERE EXISTS (SELECT FROM pg_inherits JOIN :relations l ON l.oid = inhrelid
              WHERE inhparent = partrelid AND has_data);
