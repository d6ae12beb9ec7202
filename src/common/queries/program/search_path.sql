-- A regular expression for the schemas of our role's own search_path.
\ir ../setup.psql
SET search_path = DEFAULT;
SELECT pg_catalog.set_config('syncpool_migration.path',
                             pg_catalog.current_schemas(false)::pg_catalog.text, false);
SET search_path = '';
SELECT format('^(%s)$', string_agg(regexp_replace(schema, '[^[:alnum:]_]', '\\\&', 'g'), '|')) AS regex
FROM unnest(current_setting('syncpool_migration.path')::text[]) schema;
