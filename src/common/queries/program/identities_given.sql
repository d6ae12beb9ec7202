-- The replica identities that the migration has given, and how to take each back.
-- Only release 1.1 gave an index; otherwise that is the application's own choice.
\ir ../setup.psql
\if :{?identities} \else \set identities [] \endif
SELECT DISTINCT ON (c.oid) c.oid, c.oid::regclass AS name,
       CASE was WHEN 'd' THEN 'DEFAULT' ELSE 'NOTHING' END AS identity
FROM ROWS FROM (json_to_recordset(:'identities') AS (relid oid, was text, by_index bool))
     WITH ORDINALITY r (relid, was, by_index, position),
     LATERAL (SELECT oid, relreplident FROM pg_class WHERE oid = relid OFFSET 0) c
WHERE relreplident = 'f' OR relreplident = 'i' AND by_index
ORDER BY c.oid, position;
