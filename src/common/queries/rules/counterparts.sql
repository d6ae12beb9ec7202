-- Each value that is sent needs a place, and each place that demands a value must get one.
\ir ../setup.psql
\ir variables.psql
WITH theirs AS (
    SELECT f.*, r.oid, CASE
        WHEN extension IS NOT NULL THEN format(
            'Bring extension %I to the same version on both servers with ALTER EXTENSION, or %s.',
            extension, CASE WHEN :forward THEN format('leave out the rows with --exclude-table-data=%L', f.name)
                            ELSE 'do without --reverse' END)
        WHEN :forward THEN 'Make the two agree.'
        ELSE 'Make the two agree, or do without --reverse.' END AS hint
    FROM json_to_recordset(:'facts')
        AS f (name text, label text, is_sequence bool, columns name[], extension text)
    LEFT JOIN :relations r ON r.name = f.name COLLATE "C" AND relkind IN ('r', 'p', 'S')
        AND is_sequence = (relkind = 'S')
    -- An extension that the rehearsal could not create has been dealt with.
    WHERE extension IS NULL OR NOT :with_schema OR extension IN (SELECT extname FROM pg_extension))
SELECT format('%s "%s" does not exist on the %s', CASE WHEN is_sequence THEN 'sequence' ELSE 'table' END,
              label, :'label') AS problem, hint, name AS "table"
FROM theirs WHERE oid IS NULL
UNION ALL
SELECT format('column "%s" of table "%s" %s on the %s', sent, label,
              CASE WHEN attname IS NULL THEN 'does not exist' ELSE 'is generated' END, :'label'),
       hint, name
FROM theirs CROSS JOIN unnest(columns) sent
LEFT JOIN pg_attribute ON attrelid = oid AND attname = sent
WHERE oid IS NOT NULL AND (attname IS NULL OR attgenerated <> '')
UNION ALL
SELECT format('column "%s" of table "%s" needs a value on the %s, and the %s has none', attname,
              label, :'label', :'other'), hint, name
FROM theirs JOIN pg_attribute ON attrelid = oid AND attnum > 0
WHERE NOT is_sequence AND attnotnull AND NOT atthasdef AND attidentity = '' AND NOT attisdropped
  AND attname <> ALL (columns);
