-- The objects of the same kind as this one that pg_dump is likely to ask about.
\ir ../setup.psql
\if :{?oid} \else \set oid 0 \endif
WITH objects (class, oid, kind, namespace) AS MATERIALIZED (
    SELECT 'pg_class'::regclass::oid, oid, concat(relkind, relispartition), relnamespace FROM :relations r
    WHERE relkind NOT IN ('i', 'I')
    UNION ALL SELECT tableoid, oid, (prokind = 'a')::text, pronamespace FROM pg_proc
    UNION ALL SELECT tableoid, oid, concat(typtype, typcategory), typnamespace FROM pg_type
              WHERE (typrelid = 0 OR typrelid IN (SELECT oid FROM pg_class WHERE relkind = 'c')) IS TRUE
    UNION ALL SELECT tableoid, oid, '', oprnamespace FROM pg_operator
    UNION ALL SELECT tableoid, oid, '', collnamespace FROM pg_collation
    UNION ALL SELECT tableoid, oid, '', stxnamespace FROM pg_statistic_ext)
SELECT oid FROM objects
WHERE oid >= 16384
  AND ((class, kind) IN (SELECT class, kind FROM objects WHERE oid = :'oid' AND oid >= 16384)) IS TRUE
  AND (namespace IN :namespaces) IS TRUE
  AND (oid IN (SELECT objid FROM pg_depend WHERE deptype = 'e')) IS FALSE;
