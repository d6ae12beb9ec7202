-- The tables whose indexes or generated columns are computed from other tables of the application.
\ir ../setup.psql
SELECT DISTINCT r.name FROM :computed c JOIN :relations r ON r.oid = relid
WHERE EXISTS (SELECT FROM :relations read WHERE oid = ANY (reads) AND NOT in_extension)
ORDER BY 1;
