-- Both servers are written to.
\ir ../setup.psql
SELECT format('the %s is a standby', :'label') AS problem, 'Connect to the primary.' AS hint
WHERE pg_is_in_recovery();
