-- What the source has, and the target does not get or we cannot vouch for.
\ir ../setup.psql
SELECT format('the rows of table "%s" are not copied: it is internal to an extension',
              label) AS problem,
       'As after pg_dump, it gets only the rows that CREATE EXTENSION puts there.' AS hint
FROM :relations r WHERE relkind = 'r' AND in_extension AND condition IS NULL
UNION ALL
SELECT DISTINCT format('extension "%s" has been moved to another schema, which hides earlier changes to its functions',
                       extname),
       'They are compared only if the target has the same version of it.  If you have replaced one, do so there too.'
FROM :members m JOIN pg_proc p ON (p.tableoid, p.oid) = (classid, objid)
WHERE p.xmin = moved AND prolang NOT IN (SELECT oid FROM pg_language WHERE lanname IN ('c', 'internal'))
  AND (prosrc = '' OR NOT current_setting('is_superuser')::bool)
UNION ALL
SELECT format('subscription "%s" on the source is not copied', subname),
       'Disable it before the switchover, and create it on the target afterwards.'
FROM pg_subscription WHERE subdbid = :this_database AND subname <> :'subscription'
UNION ALL
SELECT format('table "%s" is copied, but not verified', label),
       'Only the access method "heap" can be verified.'
FROM :relations r JOIN pg_am a ON a.oid = relam WHERE relkind = 'r' AND has_data AND amname <> 'heap';
