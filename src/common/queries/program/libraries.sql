-- The libraries of the application's own functions in C.
\ir ../setup.psql
SELECT probin AS library, string_agg(p.oid::regproc::text, ', ' ORDER BY p.oid) AS functions
FROM pg_proc p JOIN pg_language l ON l.oid = prolang AND lanname = 'c'
JOIN :schemas n ON n.oid = pronamespace
WHERE p.oid >= 16384
  AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = p.tableoid AND objid = p.oid AND deptype = 'e')
GROUP BY 1;
