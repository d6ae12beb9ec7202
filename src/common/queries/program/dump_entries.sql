-- What schema.c needs to know of each entry of a dump, in the order given.
\ir ../setup.psql
\if :{?oids} \else \set oids '{}' \set catalogs '{}' \endif
SELECT CASE WHEN class <> 0 AND object >= 16384 AND (:since_14 OR present.oid IS NOT NULL) THEN :identity ELSE '' END AS identity,
       l.object IS NOT NULL AS left_out,
       class = 'pg_constraint'::regclass AND object IN (
           SELECT oid FROM pg_constraint WHERE contype IN ('c', 'n') AND NOT convalidated)
           AS unvalidated,
       class = 'pg_class'::regclass AND object IN (
           SELECT oid FROM pg_class WHERE relkind = 'r' AND relpages > 100000
           UNION ALL
           -- A restore gives a child its parent's NOT NULL.
           SELECT inhrelid FROM pg_inherits JOIN pg_attribute p ON p.attrelid = inhparent AND p.attnotnull
           JOIN pg_attribute c ON (c.attrelid, c.attname) = (inhrelid, p.attname) AND NOT c.attnotnull) AS suspect
FROM unnest(:'catalogs'::oid[], :'oids'::oid[]) WITH ORDINALITY u (class, object, position)
LEFT JOIN :left_out l USING (class, object)
-- Before 14, the identity of an object that has been dropped since is an error.
LEFT JOIN :dumpable present (catalog, oid) ON (catalog, present.oid) = (class, object) AND NOT :since_14
ORDER BY position;
