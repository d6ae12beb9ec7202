-- What the schema refers to, and a dump does not bring along.
\ir ../setup.psql
SELECT 'extension' AS kind, extname AS name, false AS of_database FROM :extensions e
UNION ALL
SELECT 'tablespace', spcname, bool_and(of_database)
FROM pg_tablespace t
JOIN (SELECT reltablespace, false FROM :relations r
      UNION SELECT dattablespace, true FROM pg_database WHERE datname = current_database())
    u (oid, of_database) USING (oid)
WHERE NOT EXISTS (SELECT FROM :exclusions x WHERE kind = 'tablespaces')
GROUP BY spcname
UNION ALL
SELECT 'collation', collname, false FROM pg_collation
WHERE collnamespace = 'pg_catalog'::regnamespace
  AND oid IN (SELECT refobjid FROM pg_depend WHERE refclassid = 'pg_collation'::regclass
              AND (classid <> 'pg_class'::regclass OR objid IN (SELECT oid FROM :relations r)));
