-- The sender must be able to decode its WAL.
\ir ../setup.psql
SELECT format('wal_level on the %s is "%s"', :'label', level) AS problem,
       'Set wal_level = logical there, and restart the server.' AS hint
FROM current_setting('wal_level') level
WHERE level <> 'logical';
