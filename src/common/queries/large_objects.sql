-- The large objects with these OIDs, or all if that is null.  "definition" gives a new object the
-- same owner, privileges and comment.  Those that are not "unread" get a checksum of their contents.
--
-- They are read in pieces, since an object can be larger than any value.  The subqueries hide an
-- array's size from the planner, which would otherwise search a large one for each object.
\ir setup.psql
\if :{?oids} \else \set oids {} \endif
\if :{?unread} \else \set unread {} \endif
SELECT m.oid, size,
       concat(format('ALTER LARGE OBJECT %s OWNER TO %s;', m.oid, owner),
              CASE WHEN lomacl <> acldefault('L', lomowner) THEN
                  concat(format('REVOKE ALL ON LARGE OBJECT %s FROM %s;', m.oid, owner), (
                      SELECT string_agg(concat(
                                 'SET LOCAL ROLE "' || replace(pg_get_userbyid(nullif(grantor, lomowner)), '"', '""') || '";',
                                 format('GRANT %s ON LARGE OBJECT %s TO "%s"', privilege_type, m.oid,
                                        replace(coalesce(pg_get_userbyid(nullif(grantee, 0)), 'public'), '"', '""')),
                                 CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END,
                                 CASE WHEN grantor <> lomowner THEN '; RESET ROLE' END, ';'), '')
                      FROM aclexplode(lomacl)
                      WHERE grantee < 16384 OR grantee IN (SELECT oid FROM :roles r))) END,
              (SELECT format('COMMENT ON LARGE OBJECT %s IS %L;', m.oid, description) FROM pg_description
               WHERE objoid = m.oid AND classoid = 'pg_largeobject'::regclass)) AS definition,
       CASE WHEN m.oid NOT IN (SELECT unnest((SELECT :'unread'::oid[]))) THEN
           (SELECT encode(sha256(string_agg(sha256(lo_get(m.oid, start, 1048576)), '' ORDER BY start)), 'hex')
            FROM generate_series(0, size, 1048576) start) END AS checksum
FROM (SELECT * FROM pg_largeobject_metadata
      WHERE :'oids'::oid[] IS NULL OR oid IN (SELECT unnest((SELECT :'oids'::oid[]))) OFFSET 0) m,
     concat('"', replace(pg_get_userbyid(lomowner), '"', '""'), '"') owner,
     LATERAL (SELECT lo_lseek64(descriptor, 0, 2) + lo_close(descriptor)
              FROM lo_open(m.oid, 262144) descriptor OFFSET 0) s (size)
ORDER BY m.oid;
