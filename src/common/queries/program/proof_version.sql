-- What the proof rests on besides catalog_version.sql: the stream, and on the sender its tables,
-- and what the rules for a switchover have looked at and no model has.
\ir ../setup.psql
\if :{?sends} \else \set sends true \endif
SELECT concat_ws(' ', :stream_version, (
    SELECT sum(hashtextextended(state, 0)) FROM (
        SELECT m.oid::text FROM pg_publication_rel m JOIN pg_publication p ON p.oid = prpubid
        WHERE pubname = :'publication'
        UNION ALL SELECT subname FROM pg_subscription WHERE subenabled AND subdbid = :this_database
        UNION ALL SELECT nspname FROM pg_namespace WHERE nspname ~ '^syncpool_' AND nspname <> 'syncpool_migration'
        UNION ALL SELECT t.oid::text
                  FROM (SELECT oid, tgname, tgfoid FROM pg_trigger
                        UNION ALL SELECT oid, evtname, evtfoid FROM pg_event_trigger) t
                  WHERE tgname ~ '^syncpool_' AND tgfoid NOT IN (
                      SELECT p.oid FROM pg_proc p JOIN pg_namespace n ON n.oid = pronamespace
                      WHERE nspname IN ('syncpool', 'syncpool_migration'))) s (state)
    WHERE :sends)) AS version;
