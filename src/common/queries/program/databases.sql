-- The databases that --all-databases moves.
\ir ../setup.psql
\if :{?excluded} \else \set excluded ^$ \endif
SELECT datname AS name, has_database_privilege(oid, 'CONNECT') AS may_connect
FROM pg_database
WHERE datallowconn AND NOT datistemplate AND datconnlimit <> -2
  AND (datname ~ :'excluded') IS NOT TRUE
ORDER BY 1;
