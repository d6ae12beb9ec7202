-- What is computed from other tables comes out right only if the stream carries those too.
\ir ../setup.psql
SELECT format('%s of table "%s" calls a function that reads "%s", which is not replicated',
              CASE kind WHEN 'index' THEN format('index "%s"', object::regclass)
                        WHEN 'column' THEN 'a generated column' ELSE 'the partition key' END,
              r.label, read.oid::regclass) AS problem,
       'Have the function read an ordinary table that is not left out, or do without it until the switchover.'
           AS hint, r.name AS "table"
FROM :computed c JOIN :relations r ON r.oid = relid AND has_data
JOIN pg_class read ON read.oid = ANY (reads) AND read.relkind IN ('r', 'm')
WHERE read.relpersistence <> 't' AND NOT EXISTS (
    SELECT FROM :relations x
    WHERE oid = read.oid AND (in_extension OR has_data AND relkind = 'r' AND relpersistence = 'p'));
