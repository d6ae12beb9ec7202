-- The receiver's subscription runs.
\ir ../setup.psql
\ir variables.psql
SELECT format('subscription "%s" on the %s is not enabled', :'subscription', :'label') AS problem,
       format('Run "pg_syncpool %s" again.', CASE WHEN :forward THEN 'migrate' ELSE 'switchover' END)
           AS hint
WHERE NOT EXISTS (SELECT FROM pg_subscription JOIN pg_database d ON d.oid = subdbid
                  WHERE subname = :'subscription' AND datname = :'dbname' AND subenabled);
