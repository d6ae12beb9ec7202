-- May we read these columns, an array of names, of the table?
\ir ../setup.psql
\if :{?relid} \else \set relid 1259 \endif
\if :{?columns} \else \set columns '{relname}' \endif
SELECT bool_and(has_schema_privilege(relnamespace, 'USAGE') AND has_column_privilege(oid, name, 'SELECT'))
           IS TRUE AS may_read
FROM pg_class, unnest(:'columns'::text[]) name WHERE oid = :'relid';
