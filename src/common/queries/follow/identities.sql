-- The tables that have REPLICA IDENTITY FULL from the program or from the capture.
\ir ../setup.psql
\if :{?identities} \else \set identities [] \endif
SELECT name, was, by_capture
FROM (SELECT relid, was, false FROM json_to_recordset(:'identities') i (relid oid, was text)
      UNION SELECT relid, own::text, true FROM syncpool_migration.identities) i (relid, was, by_capture),
     LATERAL (SELECT * FROM :relations r WHERE r.oid = relid OFFSET 0) c
WHERE relreplident = 'f';
