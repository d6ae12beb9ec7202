-- The tables that have these names, and whether our role may name them in LOCK TABLE.
\ir ../setup.psql
\ir variables.psql
SELECT i, oid, relkind,
       (relkind IN ('r', 'p') AND has_table_privilege(oid, 'SELECT') AND has_schema_privilege(relnamespace, 'USAGE'))
           IS TRUE AS lockable
FROM :by_name c;
