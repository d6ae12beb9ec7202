-- For each exclusion, an object that it matches, and a name that it matches in two schemas
-- though it names none.
\ir ../setup.psql
WITH objects (kinds, schema, name) AS (
    SELECT '{schema}'::text[], NULL, nspname FROM pg_namespace WHERE nspname !~ '^pg_'
    UNION ALL SELECT '{extension}', NULL, extname FROM pg_extension
    UNION ALL SELECT '{role}', NULL, rolname FROM pg_roles WHERE rolname !~ '^pg_'
    UNION ALL
    SELECT '{table,table-data}', nspname, relname
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE c.oid >= 16384 AND relkind IN ('r', 'p', 'f', 'v', 'm', 'S'))
SELECT kind, format('--exclude-%s=%s', kind, pattern) AS option, example, ambiguous
FROM :exclusions x, LATERAL (
    SELECT min(example), min(name) FILTER (WHERE schemas > 1 AND NOT qualified)
    FROM (SELECT o.name, min(concat(o.schema || '.', o.name)), count(*) FROM objects o
          WHERE kind = ANY (kinds) AND o.name ~ x.name AND (o.schema ~ x.schema) IS NOT FALSE
          GROUP BY 1) m (name, example, schemas)) m (example, ambiguous)
WHERE kind <> 'tablespaces'
ORDER BY kind, pattern COLLATE "C";
