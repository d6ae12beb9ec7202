-- Those rows of the other server's table_parts.sql that this one lacks, and has a place for.
\ir ../setup.psql
WITH ours AS MATERIALIZED (SELECT key, owner FROM :table_parts p)
SELECT statement, owner
FROM json_to_recordset(:'facts') AS f (key text, anchor text, depth int, statement text)
JOIN ours ON ours.key = anchor
WHERE NOT EXISTS (SELECT FROM ours o WHERE o.key = f.key)
ORDER BY depth, f.key;
