-- A prepared transaction could commit after the application has moved.
\ir ../setup.psql
SELECT format('transaction %s is prepared on the %s, and not yet committed', transaction,
              :'label') AS problem,
       'Commit it or roll it back there; pg_prepared_xacts has its name.' AS hint
FROM pg_prepared_xacts WHERE database = current_database();
