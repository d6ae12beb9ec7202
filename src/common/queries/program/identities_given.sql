-- The replica identities that the migration has given, and how to take each back.
\ir ../setup.psql
\if :{?identities} \else \set identities [] \endif
SELECT DISTINCT ON (c.oid) c.oid, c.oid::regclass AS name,
       CASE was WHEN 'd' THEN 'DEFAULT' ELSE 'NOTHING' END AS identity
FROM ROWS FROM (json_to_recordset(:'identities') AS (relid oid, was text))
     WITH ORDINALITY r (relid, was, position)
JOIN pg_class c ON c.oid = relid AND relreplident IN ('f', 'i')
ORDER BY c.oid, position;
