-- The stream names only the tables that it carries, and PostgreSQL's own apply worker does not
-- truncate one without all that reference it.  Following sees to that, but for rows that stay here.
\ir ../setup.psql
SELECT format('a TRUNCATE of table "%s" would stop the way back, as table %s references it and is not replicated',
              p.label, conrelid::regclass) AS problem,
       format('Use DELETE for it until "pg_syncpool finish", or drop constraint %I on the %s until that has caught up.',
              conname, :'label') AS hint
FROM pg_constraint JOIN :relations p ON p.oid = confrelid LEFT JOIN :relations c ON c.oid = conrelid
WHERE contype = 'f' AND conparentid = 0 AND p.relpersistence = 'p' AND p.has_data
  AND (c.has_data IS NOT TRUE OR (c.relkind = 'p' OR c.relpersistence = 'u')
       AND NOT EXISTS (SELECT FROM pg_event_trigger WHERE evtname ~ '^syncpool_'));
