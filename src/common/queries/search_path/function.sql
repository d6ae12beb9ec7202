-- A function, if it is in SQL or PL/pgSQL and does not set its search_path.  A "body" that is
-- empty has been parsed as the function was created.
\ir ../setup.psql
\if :{?function} \else \set function 0 \endif
SELECT (pg_identify_object(o.tableoid, o.oid, 0)).identity AS name, prosrc AS body, NOT :is_own AS in_extension
FROM pg_proc o JOIN pg_language l ON l.oid = prolang
WHERE o.oid = :'function' AND o.oid >= 16384 AND lanname IN ('sql', 'plpgsql')
  AND concat(prosrc, proconfig) !~ 'search_path';
