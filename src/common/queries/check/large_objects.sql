-- The number of large objects, and a sum of hashes of their OIDs.  With "contents", also of all
-- else about them, which takes the privilege to read them.
\ir ../setup.psql
\if :{?contents} \else \set contents false \endif
SELECT count(*), coalesce(sum(hashtextextended(concat_ws(' ', oid
\if :contents
    , pg_get_userbyid(lomowner), obj_description(oid, 'pg_largeobject'),
    ARRAY(SELECT a::text COLLATE "C" FROM unnest(coalesce(lomacl, acldefault('L', lomowner))) a ORDER BY 1),
    (WITH RECURSIVE piece (start, length, digest) AS (
         SELECT -1048576::int8, 1048576, ''::bytea
         UNION ALL
         SELECT start + length, length(data), sha256(digest || data)
         FROM piece, lo_get(m.oid, start + length, 1048576) data WHERE length = 1048576)
     SELECT encode(digest, 'hex') FROM piece WHERE length < 1048576)
\endif
    ), 0)), 0) AS sum
FROM pg_largeobject_metadata m;
