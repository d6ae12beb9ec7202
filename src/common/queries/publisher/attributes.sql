-- The columns that are generated, or have a type modifier or a type that is not built in, with
-- their types stripped of domains.  A generated one has a row for each column that it is computed from.
\ir ../setup.psql
\ir variables.psql
SELECT i, a.attname, base, typmod, attgenerated <> '' AS generated, d.attname AS input
FROM unnest(:'oids'::oid[]) WITH ORDINALITY t (oid, i),
LATERAL (SELECT attnum, attname, atttypid, atttypmod, attgenerated FROM pg_attribute
         WHERE attrelid = t.oid AND attnum > 0 AND NOT attisdropped
           AND (atttypmod <> -1 OR attgenerated <> '' OR atttypid >= 10000) OFFSET 0) a
CROSS JOIN LATERAL (
    WITH RECURSIVE types (base, typmod, depth) AS (
        SELECT atttypid, atttypmod, 0
        UNION ALL
        SELECT y.*, depth + 1 FROM types,
        LATERAL (SELECT typbasetype, typtypmod FROM pg_type WHERE oid = base AND typtype = 'd' OFFSET 0) y)
    SELECT base, typmod FROM types ORDER BY depth DESC LIMIT 1) b
LEFT JOIN LATERAL (
    SELECT attname FROM pg_attrdef f
    JOIN pg_depend ON classid = 'pg_attrdef'::regclass AND objid = f.oid
    JOIN pg_attribute ON attrelid = refobjid AND attnum = refobjsubid
    WHERE a.attgenerated <> '' AND adrelid = t.oid AND adnum = a.attnum
      AND refclassid = 'pg_class'::regclass AND refobjid = t.oid AND attnum > 0 AND attnum <> adnum
    OFFSET 0) d ON true
ORDER BY i, a.attnum;
