-- The columns that would round values of the sender's type, which is given as by facts/rows.sql.
\ir ../setup.psql
SELECT format('%s.%I', c.oid::regclass, attname) AS name, ours, theirs
FROM json_to_recordset(:'facts') AS f (name text, types text)
JOIN :relations c ON c.name = f.name COLLATE "C" JOIN pg_attribute ON attrelid = c.oid AND attnum > 0,
     format_type(atttypid, atttypmod) ours, json_extract_path_text(types::json, attname) theirs,
     CAST(substring(ours, '([0-9]+)[)]') AS int) our_digits, CAST(substring(theirs, '([0-9]+)[)]') AS int) their_digits
WHERE ours <> theirs AND ours ~ '^(numeric[(]|time.*[(]|interval.|date|real|double|money)'
  AND (regexp_replace(ours, '[(].*[)]', '') = regexp_replace(theirs, '[(].*[)]', '') AND our_digits >= their_digits
       OR theirs IN ('smallint', 'integer', 'bigint') AND ours ~ '^numeric[^-]*$'
       OR theirs IN ('smallint', 'integer', 'real') AND ours = 'double precision') IS NOT TRUE;
