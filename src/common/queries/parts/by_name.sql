-- The rows of pg_class of the tables in the arrays "nspnames" and "relnames", with the place of each.
(SELECT i, c.* FROM unnest(:'nspnames'::text[], :'relnames'::text[]) WITH ORDINALITY t (nspname, relname, i),
 LATERAL (SELECT oid, relnamespace, relkind, relpages, reltoastrelid, relfilenode FROM pg_class
          WHERE relname = t.relname::name
            AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = t.nspname::name)
          OFFSET 0) c)
