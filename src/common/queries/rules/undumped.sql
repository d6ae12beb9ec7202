-- What the application has made where pg_dump does not look, and neither does the model.
\ir ../setup.psql
WITH found (classid, objid, place, remedy) AS (
    SELECT classid, objid, format('has been added to extension "%s"', extname),
           format('Run ALTER EXTENSION %I DROP for it', extname)
    FROM :members m, LATERAL (SELECT m.xmin, m.cmin) o
    WHERE :is_by_hand AND NOT is_native
      AND NOT EXISTS (SELECT FROM pg_depend d WHERE (classid, objid, deptype) = (m.classid, m.objid, 'i')
                        AND (d.xmin = m.xmin OR classid = 'pg_type'::regclass))
      AND (classid <> 'pg_class'::regclass OR objid IN (SELECT oid FROM :relations r))
    UNION ALL
    SELECT classid, objid, 'is in a schema of the system', 'Move it to another schema'
    FROM (SELECT classid, objid FROM pg_depend
          WHERE refclassid = 'pg_namespace'::regclass AND refobjid = to_regnamespace('information_schema')
            AND refobjid < 16384
          UNION SELECT tableoid, oid FROM pg_class
          WHERE relkind NOT IN ('i', 'I', 'c') AND (relnamespace = 'pg_catalog'::regnamespace
                OR relnamespace = to_regnamespace('information_schema') AND relnamespace < 16384)
          UNION SELECT tableoid, oid FROM pg_proc
          WHERE pronamespace = to_regnamespace('information_schema') AND pronamespace < 16384
          UNION SELECT tableoid, oid FROM pg_class
          WHERE relkind = 'r' AND relnamespace = to_regnamespace('information_schema') AND relname !~ '^sql_') o
    WHERE objid >= 16384 AND classid <> 'pg_extension'::regclass
      AND NOT EXISTS (SELECT FROM pg_depend d WHERE (d.classid, d.objid, deptype) = (o.classid, o.objid, 'e')))
SELECT format('%s %s on the %s %s, and would be neither copied nor compared', type, identity, :'label', place)
           AS problem,
       remedy || ', or drop it.' AS hint
FROM found, pg_identify_object(classid, objid, 0);
