-- Each value must arrive unchanged, and each changed row must be found.  A schema of the user's
-- own may be fit to receive the source's rows, and the source's not to receive its.
--
-- This is for a receiver that lacks the extension, whose syncpool.check() knows more of types.
\ir ../setup.psql
WITH pairs AS (
    SELECT f.*, c.oid,
           (SELECT array_agg(attname) FROM :key k JOIN pg_attribute ON attnum = ANY (attnums)
            WHERE attrelid = c.oid) AS our_key
    FROM json_to_recordset(:'facts') AS f (name text, label text, types json, key name[])
    JOIN :relations c ON c.name = f.name COLLATE "C" AND relkind = 'r')
SELECT format('column "%s" of table "%s" is %s on the %s, but %s on the %s, which may round or '
              'refuse its values', attname, label, theirs, :'other', ours, :'label') AS problem,
       'Make the two agree, or do without --reverse.' AS hint, name AS "table"
FROM pairs JOIN pg_attribute ON attrelid = oid AND attnum > 0,
     format_type(atttypid, atttypmod) ours, json_extract_path_text(types, attname) theirs
WHERE theirs IS NOT NULL AND NOT :keeps_values
UNION ALL
SELECT format('the %s could not find the rows of table "%s" by the key that the %s has', :'label',
              label, :'other'),
       'Give it the same key on both servers, or do without --reverse.', name
FROM pairs WHERE key IS NOT NULL AND (our_key <@ key) IS NOT TRUE;
