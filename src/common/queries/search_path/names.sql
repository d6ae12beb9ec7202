-- Looks up the "names" in a function's body.  Returns the "callee" for each with a schema that is
-- not overloaded, and each without one that exists only outside pg_catalog, with the "schemas"
-- of all those.  A body that has been parsed has only callees.
\ir ../setup.psql
\if :{?function} \else \set function 0 \set names '[]' \endif
WITH found AS (
    SELECT position, kind, name, CASE WHEN schema IS NOT NULL THEN min(object) END AS callee,
           array_agg(namespace) AS namespaces
    FROM ROWS FROM (json_to_recordset(:'names') AS (kind text, schema name, name name))
             WITH ORDINALITY n (kind, schema, name, position),
         LATERAL (SELECT oid, pronamespace FROM pg_proc WHERE kind = 'function' AND proname = name
                  UNION ALL SELECT oid, relnamespace FROM pg_class WHERE kind = 'relation' AND relname = name
                  UNION ALL SELECT oid, typnamespace FROM pg_type WHERE kind = 'type' AND typname = name
                  UNION ALL SELECT oid, oprnamespace FROM pg_operator WHERE kind = 'operator' AND oprname = name
         ) o (object, namespace)
    JOIN pg_namespace s ON s.oid = namespace
    WHERE coalesce(nspname = schema, nspname !~ '^(pg_(toast_)?temp_|information_schema$)')
    GROUP BY position, kind, schema, name
    HAVING CASE WHEN schema IS NULL THEN every(nspname <> 'pg_catalog') ELSE count(*) = 1 END)
SELECT position, kind, name, callee,
       (SELECT string_agg(DISTINCT n::regnamespace::text, ', ') FROM found f, unnest(f.namespaces) n
        WHERE f.callee IS NULL) AS schemas
FROM found
\if :since_14
UNION ALL
SELECT 0, NULL, NULL, m[1]::oid, NULL FROM pg_proc, regexp_matches(prosqlbody::text, 'funcid (\d+)', 'g') m
WHERE oid = :'function' AND m[1]::oid >= 16384
\endif
ORDER BY 1;
