-- A number that changes with the definition of any table or publication.
\ir ../setup.psql
\ir variables.psql
SELECT coalesce(sum(hashtext(xmin::text)), 0) AS digest FROM (
    SELECT xmin FROM pg_class WHERE relkind IN ('r', 'p', 'f') AND relpersistence <> 't'
    UNION ALL
    SELECT a.xmin FROM pg_attribute a JOIN pg_class c ON c.oid = attrelid
    WHERE attnum > 0 AND relkind IN ('r', 'p', 'c') AND relpersistence <> 't'
    UNION ALL SELECT xmin FROM pg_inherits
    UNION ALL SELECT xmin FROM pg_enum
    UNION ALL SELECT xmin FROM pg_namespace
    UNION ALL SELECT xmin FROM pg_publication
    UNION ALL SELECT xmin FROM pg_publication_rel
\if :since_15
    UNION ALL SELECT xmin FROM pg_publication_namespace
\endif
) x;
