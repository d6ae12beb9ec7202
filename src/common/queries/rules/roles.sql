-- A role that we create must be able to do what it can on the sender.  At the switchover, one
-- that is in use must have been given the password that we could not read.
--
-- We cannot know where clients come from, so each address counts with its first line of
-- pg_hba.conf.  See facts/roles.sql for ts_stat().
\ir ../setup.psql
\ir variables.psql
WITH sent AS MATERIALIZED (
    SELECT f.*, :with_schema AND to_regrole(quote_ident(name)) IS NULL AS is_new
    FROM json_to_recordset(:'facts') AS f (name name, login bool, manages_all bool, powers text[],
                                           groups name[], md5 bool, connected bool)),
hba AS MATERIALIZED (
    SELECT h.* FROM ts_stat(CASE WHEN has_table_privilege('pg_hba_file_rules', 'SELECT') THEN
        'SELECT array_to_tsvector(ARRAY[json_build_object(''line'', line_number, ''method'', auth_method,
             ''place'', concat(type, address, netmask), ''db'', db, ''usr'', usr)::text])
         FROM pg_hba_file_rules, unnest(database) db, unnest(user_name) usr' END),
        json_to_record(word::json) AS h (line int, method text, place text, db text, usr text)),
logins AS NOT MATERIALIZED (
    SELECT * FROM sent, LATERAL (
        SELECT array_agg(method) FROM (
            SELECT DISTINCT ON (place) place, method FROM hba
            WHERE (db IN ('all', :'dbname') OR db = 'sameuser' AND name = :'dbname')
              AND (usr IN ('all', name) OR usr ~ '^[+]' AND substr(usr, 2) = ANY (groups || name))
            ORDER BY place, line) first
        -- Such lines are there from the start, and for the administrator.
        WHERE method <> 'reject' AND NOT (method IN ('peer', 'trust') AND place ~ '^(local|host(127[.]|::1))')) m (methods)
    WHERE login)
SELECT format('role "%s" has an MD5 password, but pg_hba.conf on the %s demands SCRAM', name, :'label') AS problem,
       format('Run SET password_encryption = ''scram-sha-256'' in psql on the %s, and then \password for that '
              'role.  Or allow the method md5 on the %s.', :'other', :'label') AS hint,
       methods && '{md5,password}' AS is_warning
FROM logins WHERE md5 AND is_new AND 'scram-sha-256' = ANY (methods)
UNION ALL
SELECT format('role "%s" is created without a password', name),
       format('Only a superuser can read passwords.  Set them on the %s with \password before the switchover.',
              :'label'), true
FROM sent WHERE md5 IS NULL AND login AND is_new
UNION ALL
SELECT format('role "%s" is in use, but has no password on the %s, where pg_hba.conf demands one', name, :'label'),
       format('Only a superuser can read passwords.  Set it there with \password %I.', name), false
FROM logins
WHERE NOT :with_schema AND connected AND md5 IS NULL AND methods <@ '{scram-sha-256,md5,password}'
  AND to_regrole(quote_ident(name))::oid IN (
      SELECT word::oid FROM ts_stat(CASE WHEN has_table_privilege('pg_authid', 'SELECT') THEN
          'SELECT oid::text::tsvector FROM pg_authid WHERE rolpassword IS NULL ORDER BY hashoid(oid)' END))
UNION ALL
SELECT format('role "%s" has CREATEROLE, but on the %s that does not let it manage the existing roles', name,
              :'label'),
       format('After the switchover, run GRANT ... TO %I WITH ADMIN TRUE, INHERIT FALSE, SET FALSE there for each '
              'that it should.', name), true
FROM sent WHERE manages_all AND :since_16 AND 'SUPERUSER' <> ALL (powers) AND is_new;
