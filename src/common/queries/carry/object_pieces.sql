-- The contents of large objects, each in one piece or more.
\ir ../setup.psql
\if :{?oids} \else \set oids {} \endif
\if :{?sizes} \else \set sizes {} \endif
SELECT start, encode(lo_get(oid, start, 1048576), 'hex') AS data
FROM (SELECT oid, generate_series(0, size, 1048576) FROM unnest(:'oids'::oid[], :'sizes'::bigint[]) o (oid, size))
     p (oid, start);
