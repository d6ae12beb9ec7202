-- The objects of every kind that is an entry of a dump.
\ir ../setup.psql
SELECT :identity AS identity FROM (
    :dumpable
\if :since_15
    UNION ALL SELECT tableoid, oid FROM pg_publication_namespace
\endif
) o (class, object)
WHERE object >= 16384 OR class = 'pg_namespace'::regclass
ORDER BY 1;
