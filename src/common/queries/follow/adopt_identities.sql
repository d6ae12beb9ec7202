-- Records the identities of identities.sql that have come here with the dump.  Returns the
-- program's list of them, which the caller saves.
\ir ../setup.psql
\if :{?identities} \else \set identities [] \endif
\if :{?given} \else \set given [] \endif
WITH given AS (
    SELECT c.oid AS relid, was, by_capture
    FROM json_to_recordset(:'given') g (name text, was text, by_capture text),
         LATERAL (SELECT oid, relreplident FROM pg_class WHERE oid = to_regclass(name) OFFSET 0) c
    WHERE relreplident = 'f'),
captured AS (
    INSERT INTO syncpool_migration.identities SELECT relid, was::"char" FROM given WHERE by_capture::bool
    ON CONFLICT DO NOTHING)
SELECT jsonb_agg(i) AS identities FROM (
    SELECT relid::bigint, was, NULL::bool AS by_index FROM given WHERE NOT by_capture::bool
    UNION SELECT * FROM json_to_recordset(:'identities') i (relid bigint, was text, by_index bool)) i;
