-- The extensions and those of their objects that have an owner, each with that role unless it is a
-- superuser or left out.  Whether json is qualified depends on the version.
(SELECT type || ' ' || regexp_replace(identity, 'pg_catalog[.](json[],)[])', '\1', 'g') AS object, m.classid, m.objid, rolname
 FROM (SELECT classid, objid FROM :members m
       UNION ALL SELECT 'pg_extension'::regclass, oid FROM :extensions e) m
 LEFT JOIN pg_shdepend s ON (s.dbid, s.classid, s.objid, s.deptype) = (:this_database, m.classid, m.objid, 'o')
 LEFT JOIN :roles r ON r.oid = refobjid AND NOT rolsuper, pg_identify_object(m.classid, m.objid, 0)
 WHERE type NOT IN ('cast', 'access method', 'transform'))
