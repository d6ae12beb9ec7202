-- An apply worker without the extension reads arrays, XML and names as its role and database
-- have it.  A move copies the setting that the hint makes on the server in use.
\ir ../setup.psql
\ir variables.psql
SELECT format('%s is %s on the %s, so replication would %s', name, value, :'label', harm) AS problem,
       format('Run ALTER ROLE %I IN DATABASE %I SET %s = %L on the %s.', session_user, current_database(), name, needed,
              (SELECT CASE datconnlimit WHEN 0 THEN :'other' ELSE :'label' END FROM pg_database
               WHERE oid = :this_database)) AS hint
FROM (SELECT name, reset_val, 'on', 'store each null in an array as a string'
      FROM pg_settings WHERE name = 'array_nulls' AND reset_val = 'off'
      UNION ALL
      SELECT name, reset_val, 'content', 'stop at an XML fragment'
      FROM pg_settings WHERE name = 'xmloption' AND reset_val = 'document'
        AND EXISTS (SELECT FROM pg_attribute a JOIN :relations r ON r.oid = attrelid
                    WHERE relkind = 'r' AND :xml_path IS NOT NULL)
      UNION ALL
      -- Our own session may have been given another by the client.
      SELECT name, value, getdatabaseencoding()::text, 'misread names that are not ASCII'
      FROM (SELECT * FROM :role_settings s WHERE name = 'client_encoding' AND (setrole = 0 OR role = session_user)
            ORDER BY setrole DESC, setdatabase DESC LIMIT 1) s
      WHERE pg_char_to_encoding(value::name) <> pg_char_to_encoding(getdatabaseencoding())
        AND EXISTS (SELECT FROM pg_attribute a JOIN :relations r ON r.oid = attrelid
                    WHERE relkind = 'r' AND r.name || attname ~ '[^[:ascii:]]')
     ) s (name, value, needed, harm)
WHERE NOT :forward;
