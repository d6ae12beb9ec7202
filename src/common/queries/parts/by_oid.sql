-- The rows of pg_class of the tables in the array "oids", with the place of each.
(SELECT i, c.* FROM unnest(:'oids'::oid[]) WITH ORDINALITY t (oid, i),
 LATERAL (SELECT oid, relnamespace, relkind, relreplident, relpages, relispartition, relrowsecurity,
                 reltoastrelid, relfilenode
          FROM pg_class WHERE oid = t.oid OFFSET 0) c)
