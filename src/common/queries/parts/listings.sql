-- The ways in which a publication p, a row of chosen_publications.sql, includes the table c, a row of
-- pg_class: through the table itself, at height 0, or through an ancestor.  by_table and by_schema
-- are OIDs in pg_publication_rel and pg_publication_namespace.
(SELECT ancestor, height, by_table, by_schema
 FROM (SELECT c.oid, c.relnamespace, 0
       UNION ALL
       SELECT x.relid::oid, (SELECT relnamespace FROM pg_class WHERE oid = x.relid), x.ordinality - 1
       FROM pg_partition_ancestors(c.oid) WITH ORDINALITY x WHERE c.relispartition AND x.relid <> c.oid)
      a (ancestor, schema, height),
      LATERAL (SELECT (SELECT oid FROM pg_publication_rel
                       WHERE prrelid = ancestor AND prpubid = p.pubid AND NOT p.puballtables),
                      (SELECT oid FROM pg_publication_namespace
                       WHERE pnnspid = schema AND pnpubid = p.pubid AND NOT p.puballtables)
               OFFSET 0) r (by_table, by_schema)
 WHERE p.puballtables OR by_table IS NOT NULL OR by_schema IS NOT NULL)
