-- A number for each large object that differs after any change, since that makes a new row
-- version.  It is 0 if we cannot tell.
\ir ../setup.psql
\if :{?sees_rows} \else \set sees_rows false \endif
SELECT oid, CASE WHEN :sees_rows THEN sum(hashtidextended(ctid, xmin::text::bigint)) % 1e18 ELSE 0 END AS version
FROM (SELECT oid, ctid, xmin FROM pg_largeobject_metadata
\if :sees_rows
      UNION ALL SELECT loid, ctid, xmin FROM pg_largeobject
\endif
      UNION ALL SELECT objoid, ctid, xmin FROM pg_description WHERE classoid = 'pg_largeobject'::regclass) r
GROUP BY oid ORDER BY oid;
