-- The options of CREATE DATABASE for one like this.  The catalog's columns differ between versions.
\ir ../setup.psql
SET LOCAL quote_all_identifiers = on;
SELECT concat_ws(' ',
           format('ENCODING %L LC_COLLATE %L LC_CTYPE %L', pg_encoding_to_char(encoding), datcollate, datctype),
           CASE j ->> 'datlocprovider'
               WHEN 'i' THEN format('LOCALE_PROVIDER icu ICU_LOCALE %L', locale)
               WHEN 'b' THEN format('LOCALE_PROVIDER builtin BUILTIN_LOCALE %L', locale)
               ELSE 'LOCALE_PROVIDER libc' END,
           'ICU_RULES ' || quote_literal(j ->> 'daticurules'),
           (SELECT format('TABLESPACE %I', spcname) FROM pg_tablespace
            WHERE oid = dattablespace AND spcname <> 'pg_default'
              AND NOT EXISTS (SELECT FROM :exclusions x WHERE kind = 'tablespaces'))) AS options
FROM pg_database d, to_jsonb(d) j, coalesce(j ->> 'datlocale', j ->> 'daticulocale') locale
WHERE datname = current_database();
