-- The fence and the following of schema changes are written in PL/pgSQL.
\ir ../setup.psql
\ir variables.psql
SELECT format('role %I cannot use language plpgsql on the %s', current_user, :'label') AS problem,
       CASE WHEN oid IS NULL THEN 'Run CREATE EXTENSION plpgsql there.'
            ELSE format('Run GRANT USAGE ON LANGUAGE plpgsql TO %I there.', current_user) END AS hint
FROM (SELECT (SELECT oid FROM pg_language WHERE lanname = 'plpgsql')) l (oid)
WHERE NOT :missing AND has_language_privilege(oid, 'USAGE') IS NOT TRUE;
