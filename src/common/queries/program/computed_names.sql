-- What computed_trials.sql could name in a schema that the user has made.
\ir ../setup.psql
SELECT label, what FROM :relations r JOIN (
    SELECT indrelid, format('index "%s"', relname) FROM pg_index JOIN pg_class c ON c.oid = indexrelid
    UNION ALL SELECT attrelid, format('column "%s"', attname) FROM pg_attribute WHERE attgenerated <> ''
    UNION ALL SELECT conrelid, format('check constraint "%s"', conname) FROM pg_constraint WHERE contype = 'c'
    UNION ALL SELECT inhrelid, 'the partition key' FROM pg_inherits) o (relid, what) ON relid = r.oid;
