-- CREATE SUBSCRIPTION and a refresh lock all of its tables at once.  A superuser can do without
-- the former.
\ir ../setup.psql
\ir variables.psql
SELECT format('the %s cannot lock %s tables at once, as a subscription does'
              ' (max_locks_per_transaction is %s)', :'label', tables,
              current_setting('max_locks_per_transaction')) AS problem,
       format('Run ALTER SYSTEM SET max_locks_per_transaction = %s there, and restart the server.',
              (tables + taken) / per_unit + 8) AS hint
FROM :lock_room l, json_to_recordset(:'facts') AS (tables int)
WHERE tables > room AND (:forward OR NOT current_setting('is_superuser')::bool);
