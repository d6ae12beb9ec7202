-- An apply worker without the extension reads arrays as its role and database have it.
\ir ../setup.psql
\ir variables.psql
SELECT format('array_nulls is off on the %s, so replication would store each null in an array as a string',
              :'label') AS problem,
       format('Run ALTER ROLE %I SET array_nulls = on there and on the %s.', session_user, :'other') AS hint
FROM pg_settings WHERE name = 'array_nulls' AND reset_val = 'off' AND NOT :forward;
