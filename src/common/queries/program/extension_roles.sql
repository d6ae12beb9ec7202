-- The roles that own the members of these extensions, or that their privileges or policies name.
\ir ../setup.psql
\if :{?oids} \else \set oids '{}' \endif
SELECT DISTINCT pg_get_userbyid(s.refobjid) AS name
FROM pg_shdepend s
     LEFT JOIN pg_policy p ON s.classid = 'pg_policy'::regclass AND p.oid = s.objid
     JOIN pg_depend d ON d.classid = CASE WHEN p.oid IS NULL THEN s.classid ELSE 'pg_class'::regclass END
                     AND d.objid = coalesce(p.polrelid, s.objid)
WHERE s.dbid = (SELECT oid FROM pg_database WHERE datname = current_database())
  AND s.refclassid = 'pg_authid'::regclass AND d.deptype = 'e' AND d.refobjid = ANY (:'oids'::oid[]);
