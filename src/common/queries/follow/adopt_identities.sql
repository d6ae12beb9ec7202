-- Records the capture's identities of identities.sql that have come here with the dump.
-- Returns the program's, which the caller notes.
\ir ../setup.psql
\if :{?given} \else \set given [] \endif
WITH given AS (
    SELECT c.oid AS relid, was, by_capture
    FROM json_to_recordset(:'given') g (name text, was text, by_capture text),
         LATERAL (SELECT oid, relreplident FROM pg_class WHERE oid = to_regclass(name) OFFSET 0) c
    WHERE relreplident = 'f'),
captured AS (
    INSERT INTO syncpool_migration.identities SELECT relid, was::"char" FROM given WHERE by_capture::bool
    ON CONFLICT DO NOTHING)
SELECT jsonb_agg(jsonb_build_object('relid', relid::bigint, 'was', was)) AS identities
FROM given WHERE NOT by_capture::bool;
