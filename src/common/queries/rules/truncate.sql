-- The stream names only the tables that it carries, and PostgreSQL's own apply worker does not
-- truncate one without all that reference it.
\ir ../setup.psql
SELECT DISTINCT format('a TRUNCATE of table "%s" would stop the way back, as %s table "%s" references it',
                       p.label, CASE c.relkind WHEN 'p' THEN 'partitioned' ELSE 'unlogged' END,
                       c.label) AS problem,
       'Use DELETE for that table until "pg_syncpool finish".' AS hint
FROM pg_constraint JOIN :relations c ON c.oid = conrelid JOIN :relations p ON p.oid = confrelid
WHERE contype = 'f' AND conparentid = 0 AND p.relpersistence = 'p'
  AND (c.relkind = 'p' OR c.relpersistence = 'u');
