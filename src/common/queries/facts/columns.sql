-- The tables and sequences whose contents move, with the columns that are sent.
\ir ../setup.psql
\ir ../rules/variables.psql
SELECT name, label, relkind = 'S' AS is_sequence,
       ARRAY(SELECT attname FROM pg_attribute
             WHERE attrelid = r.oid AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
               AND relkind = 'r') AS columns,
       CASE WHEN in_extension THEN (SELECT extname FROM pg_extension WHERE r.oid = ANY (extconfig))
       END AS extension
FROM :relations r
-- A schema that is copied fits, but for what an extension of another version creates.
WHERE relkind IN ('r', 'S') AND has_data AND (in_extension OR NOT :with_schema);
