-- The servers' configurations are not copied; the settings of the database are.
--
-- Replication prints and reads a value of type money under each server's lc_monetary.
\ir ../setup.psql
\ir variables.psql
SELECT format('%s is "%s" on the %s, but "%s" on the %s%s', name, value, :'other', reset_val,
              :'label', CASE WHEN has_money THEN ', and there are values of type money' END)
           AS problem,
       format('Run ALTER SYSTEM SET %s = %s on the %s, and reload it.', name,
              CASE name WHEN 'search_path' THEN value ELSE quote_literal(value) END, :'label')
           AS hint,
       NOT has_money AS is_warning
FROM json_to_recordset(:'facts') AS f (name text, value text, of_database bool, has_money bool)
JOIN pg_settings USING (name),
LATERAL (SELECT count(DISTINCT regexp_replace(regexp_replace(lower(spelling), '[.]utf-?8$', ''),
                                              '^(posix|(etc/)?(utc|gmt))$', 'c'))
         FROM unnest(ARRAY[value, reset_val]) spelling) s (meanings)
WHERE meanings > 1 AND NOT (of_database AND :with_schema);
