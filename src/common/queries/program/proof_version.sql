-- What the proof rests on besides catalog_version.sql: the stream, and on the sender its tables.
\ir ../setup.psql
\if :{?sends} \else \set sends true \endif
SELECT concat(:stream_version, ' ', (
    SELECT sum(m.oid::bigint) FROM pg_publication_rel m JOIN pg_publication p ON p.oid = prpubid
    WHERE pubname = :'publication' AND :sends)) AS version;
