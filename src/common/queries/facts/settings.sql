-- The settings that change what statements return, as a new session has them.  One that
-- is set for our own role tells nothing of the application's.
\ir ../setup.psql
WITH stored AS (
    SELECT setrole, setdatabase, lower(split_part(setting, '=', 1)) AS name
    FROM pg_db_role_setting, unnest(setconfig) setting WHERE setdatabase IN (0, :this_database))
SELECT name, reset_val AS value,
       lower(name) IN (SELECT name FROM stored WHERE setrole = 0) AS of_database,
       name = 'lc_monetary' AND :has_money AS has_money
FROM pg_settings
WHERE name = 'lc_monetary'
   OR lower(name) IN ('timezone', 'timezone_abbreviations', 'datestyle', 'intervalstyle',
                      'default_text_search_config', 'lc_numeric', 'lc_time', 'search_path',
                      'bytea_output', 'extra_float_digits', 'xmloption', 'xmlbinary',
                      'standard_conforming_strings', 'array_nulls', 'transform_null_equals',
                      'default_transaction_isolation')
      AND lower(name) NOT IN (SELECT name FROM stored JOIN pg_roles r ON r.oid = setrole
                              WHERE rolname = session_user);
