-- The replica identities that the migration has given, and how to take each back.
-- Only release 1.1 gave an index; otherwise that is the application's own choice.
-- One stays if the application's updates would begin to fail without it.
\ir ../setup.psql
\ir ../publisher/variables.psql
\if :{?identities} \else \set identities [] \endif
\if :since_15
\else
WITH :before_15
\endif
SELECT DISTINCT ON (c.oid) c.oid, c.oid::regclass AS name,
       CASE was WHEN 'd' THEN 'DEFAULT' ELSE 'NOTHING' END AS identity
FROM ROWS FROM (json_to_recordset(:'identities') AS (relid oid, was text, by_index bool, refusing bool))
     WITH ORDINALITY r (relid, was, by_index, refusing, position),
     LATERAL (SELECT * FROM pg_class WHERE oid = relid OFFSET 0) c
WHERE (relreplident = 'f' OR relreplident = 'i' AND by_index)
  AND (refusing OR NOT :needs_identity
       OR was = 'd' AND EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary AND indimmediate))
ORDER BY c.oid, position;
