-- What moves must not depend on what is left out.
\ir ../setup.psql
\ir variables.psql
WITH left_out AS (SELECT * FROM :left_out l),
dependents AS (
    SELECT classid, objid, pg_describe_object(refclassid, refobjid, 0) AS needed
    FROM left_out JOIN pg_depend ON (refclassid, refobjid) = (class, object)
    WHERE (classid, objid) NOT IN (TABLE left_out)
    UNION
    SELECT classid, objid, format('role %I', rolname)
    FROM pg_shdepend JOIN pg_roles r ON refclassid = 'pg_authid'::regclass AND r.oid = refobjid
    WHERE (dbid = :this_database OR classid = 'pg_database'::regclass AND objid = :this_database)
      AND r.oid NOT IN (SELECT oid FROM :roles r) AND rolname !~ '^pg_'
      AND rolname NOT IN (SELECT * FROM json_to_recordset(:'facts') AS (rolname name))
      AND (classid, objid) NOT IN (TABLE left_out)
      AND NOT EXISTS (SELECT FROM pg_depend d WHERE d.classid = pg_shdepend.classid
                      AND d.objid = pg_shdepend.objid AND d.deptype = 'e' AND pg_shdepend.deptype = 'o')
      AND NOT (classid = 'pg_extension'::regclass OR classid = 'pg_subscription'::regclass))
SELECT problem, hint, is_warning FROM (
    SELECT format('%s depends on %s, which is left out', pg_describe_object(classid, objid, 0), needed),
           'Leave out both or neither, or end the dependency on the source.', false
    FROM dependents
    WHERE :with_schema AND NOT EXISTS (SELECT FROM pg_trigger WHERE tableoid = classid AND oid = objid
                                       AND tgisinternal)
  UNION
    SELECT format('table "%s" has a foreign key to table "%s", whose rows are left out', c.label, p.label),
           'Leave out the rows of both or of neither.', false
    FROM pg_constraint JOIN :relations c ON c.oid = conrelid JOIN :relations p ON p.oid = confrelid
    WHERE contype = 'f' AND c.has_data AND p.relkind = 'r'
      AND NOT p.has_data AND (NOT p.in_extension OR p.condition IS NOT NULL)
      AND (c.relkind = 'r' OR EXISTS (SELECT FROM pg_inherits JOIN :relations l ON l.oid = inhrelid
                                      WHERE inhparent = c.oid AND l.has_data))
  UNION
    SELECT format('the rows of table "%s" are in its partitions, which are not left out', p.label),
           'As for pg_dump, the pattern of --exclude-table-data must match the partitions.', true
    FROM :relations p JOIN pg_inherits ON inhparent = p.oid JOIN :relations c ON c.oid = inhrelid
    WHERE p.relkind = 'p' AND NOT p.has_data AND NOT p.in_extension AND c.has_data
) f (problem, hint, is_warning)
WHERE :'scope'::text <> '[]';
