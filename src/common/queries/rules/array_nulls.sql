-- An apply worker without the extension reads arrays and XML as its role and database have it.
\ir ../setup.psql
\ir variables.psql
SELECT format('array_nulls is off on the %s, so replication would store each null in an array as a string',
              :'label') AS problem,
       format('Run ALTER ROLE %I SET array_nulls = on there and on the %s.', session_user, :'other') AS hint
FROM pg_settings WHERE name = 'array_nulls' AND reset_val = 'off' AND NOT :forward
UNION ALL
SELECT format('xmloption is "document" on the %s, so replication would stop at an XML fragment', :'label'),
       format('Run ALTER ROLE %I SET xmloption = content there and on the %s.', session_user, :'other')
FROM pg_settings WHERE name = 'xmloption' AND reset_val = 'document' AND NOT :forward
  AND EXISTS (SELECT FROM pg_attribute a JOIN :relations r ON r.oid = attrelid
              WHERE relkind = 'r' AND :xml_path IS NOT NULL);
