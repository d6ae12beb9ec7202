-- The columns that could change values of the sender's type, which is given as by facts/rows.sql.
-- A whole number that does not fit is only rejected.
\ir ../setup.psql
SELECT format('%s.%I', c.oid::regclass, attname) AS name, ours, theirs
FROM json_to_recordset(:'facts') AS f (name text, types text)
JOIN :relations c ON c.name = f.name COLLATE "C" JOIN pg_attribute ON attrelid = c.oid AND attnum > 0,
     format_type(atttypid, atttypmod) ours, json_extract_path_text(types::json, attname) theirs
WHERE ours <> theirs AND NOT :keeps_values
  AND NOT (theirs IN ('smallint', 'integer', 'bigint') AND ours ~ '^(smallint|integer|numeric[^-]*)$');
