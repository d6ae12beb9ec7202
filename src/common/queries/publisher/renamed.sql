-- The tables that no longer have these names.  An invalid OID is passed over.
\ir ../setup.psql
\ir variables.psql
SELECT i, 'the table has been renamed' AS reason
FROM unnest(:'oids'::oid[], :'names'::text[]) WITH ORDINALITY t (oid, name, i)
WHERE t.oid <> 0 AND NOT EXISTS (
    SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE c.oid = t.oid AND relkind IN ('r', 'p') AND ARRAY[nspname::text, relname::text] = parse_ident(name));
