-- The statements that mark these indexes as the ones on which their tables are clustered.
\ir ../setup.psql
\if :{?indexes} \else \set indexes {} \endif
SELECT format('ALTER TABLE %s CLUSTER ON %I', indrelid::regclass, relname) AS sql
FROM unnest(:'indexes'::text[]) name JOIN pg_index ON indexrelid = to_regclass(name)
JOIN pg_class c ON c.oid = indexrelid
WHERE indisvalid AND NOT indisclustered AND relnamespace::regnamespace::text !~ '^pg_';
