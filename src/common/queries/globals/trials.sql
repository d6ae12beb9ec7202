-- Statements that fail on a server that cannot take this database's locale, or a setting.
\ir ../setup.psql
\if :{?with_locale} \else \set with_locale true \endif
SELECT format('the target lacks locale "%s" of the source database', locale) AS problem,
       'Install it there, or create the target database yourself with another.' AS hint,
       format('SET LOCAL lc_monetary = %L', locale) AS statement
FROM (SELECT DISTINCT unnest(ARRAY[datcollate, datctype]::text[]) FROM pg_database
      WHERE oid = :this_database AND :with_locale) l (locale)
UNION ALL
SELECT DISTINCT ON (name, value)
       format('the target cannot take setting "%s" of %s', name, coalesce('role "' || role || '"', 'all roles')),
       format('Provide for it on the target, or run %s%s RESET %I on the source.', command,
              CASE WHEN setdatabase <> 0 THEN format(' IN DATABASE %I', current_database()) END, name),
       coalesce(loads, format('ALTER ROLE CURRENT_USER SET %I = %s', name, literal))
FROM :role_settings s WHERE name NOT IN ('role', 'session_authorization') AND name !~ '[.]';
