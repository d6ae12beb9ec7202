-- The objects of extensions that have an owner, each with that role unless it is a superuser or left out.
(SELECT type || ' ' || identity AS object, rolname
 FROM :members m LEFT JOIN pg_shdepend s
     ON (s.dbid, s.classid, s.objid, s.deptype) = (:this_database, m.classid, m.objid, 'o')
 LEFT JOIN :roles r ON r.oid = refobjid AND NOT rolsuper, pg_identify_object(m.classid, m.objid, 0)
 WHERE type NOT IN ('cast', 'access method', 'transform'))
