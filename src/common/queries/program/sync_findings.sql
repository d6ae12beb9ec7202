-- What only the extension can tell of a sync.  The rules see to the rest.
-- "facts" names the tables whose replica identity is yet to be restored.
\ir ../setup.psql
SELECT severity = 'error' AS is_error, concat('table ' || relid::text || ': ', problem) AS problem,
       CASE code
           WHEN 'search_path' THEN 'Run ALTER FUNCTION ... SET search_path for that function, '
               'with the schemas that it needs, on the source and wherever the target has it.'
           WHEN 'table' THEN 'The target may have reached another database.  Check --source-from-target.'
           ELSE hint END AS hint,
       CASE code WHEN 'identity' THEN relid END AS unwritable, relid AS name
FROM syncpool.check(:'subscription')
WHERE code IN ('type', 'constraint', 'search_path', 'snapshot', 'table')
   OR code = 'identity' AND severity = 'error'
      AND relid NOT IN (SELECT coalesce(to_regclass(t), 0) FROM json_array_elements_text(:'facts') t);
