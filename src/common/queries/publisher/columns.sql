-- The columns of each table, in order.  "base" is the base type of a domain, and anyenum for an enum.
-- Those of the replica identity are found only "with_key".
\ir ../setup.psql
\ir variables.psql
\if :{?with_key} \else \set with_key true \endif
SELECT i, attnum, attname, atttypid, attgenerated, (attnum = ANY (k.indkey)) IS TRUE AS in_key,
       CASE WHEN atttypid < 16384 THEN atttypid ELSE coalesce(
           (SELECT CASE typtype WHEN 'e' THEN 'anyenum'::regtype::oid WHEN 'd' THEN typbasetype ELSE oid END
            FROM pg_type WHERE oid = atttypid), 0) END AS base
FROM :by_oid c
\if :with_key
LEFT JOIN LATERAL :key k ON is_identity,
\else
CROSS JOIN (SELECT NULL::int2vector AS indkey) k,
\endif
LATERAL (SELECT attnum, attname, atttypid, attgenerated FROM pg_attribute
         WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped OFFSET 0) a
ORDER BY i, attnum;
