-- The tables whose row type is that of a column or part of one.  Such a value travels as its fields
-- in the order of the table's columns.
(SELECT (SELECT typrelid FROM pg_type WHERE oid = (SELECT coalesce(nullif(typelem, 0), oid) FROM pg_type
                                                   WHERE oid = refobjid))
 FROM pg_depend
 WHERE refclassid = 'pg_type'::regclass AND deptype = 'n' AND refobjid >= 16384
   AND (classid = 'pg_type'::regclass OR classid = 'pg_class'::regclass AND objsubid > 0
        AND (SELECT relkind <> 'v' FROM pg_class WHERE oid = objid)))
