-- All tables and materialized views, and the columns of their replica identity indexes.
-- "internal" are those whose rows are ours or an extension's own, which no dump has.
\ir ../setup.psql
SELECT c.oid, nspname, relname, relkind, relpersistence = 'u' AS unlogged, relispopulated, relreplident,
       nspname ~ '^syncpool(_|$)' OR (NOT :is_own AND c.oid NOT IN (SELECT unnest(extconfig) FROM pg_extension))
           AS internal,
       attnums IS NOT NULL AS has_key,
       (SELECT coalesce(string_agg(quote_ident(attname), ' '), '') FROM pg_attribute
        WHERE is_identity AND attrelid = c.oid AND attnum = ANY (attnums)) AS key
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace LEFT JOIN LATERAL :key k ON true,
     LATERAL (SELECT c.tableoid, c.oid) o
WHERE relkind IN ('r', 'p', 'm') AND relpersistence <> 't' AND c.oid >= 16384
ORDER BY nspname, relname;
