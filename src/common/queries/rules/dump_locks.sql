-- pg_dump locks all tables at once, which must not fill the application's lock table.
\ir ../setup.psql
SELECT format('the %s cannot lock its %s tables at once, as pg_dump does'
              ' (max_locks_per_transaction is %s)', :'label', tables,
              current_setting('max_locks_per_transaction')) AS problem,
       format('Run ALTER SYSTEM SET max_locks_per_transaction = %s there, and restart the server.'
              '  Or create the schema yourself, and give --no-schema.',
              (tables + taken) / per_unit + 8) AS hint
FROM :lock_room l,
     (SELECT count(*) FROM :relations r WHERE relkind IN ('r', 'p')) t (tables)
WHERE tables > room;
