-- Whether row-level security applies to each table, and whether it has lost its name since the
-- snapshot: to_regclass() goes by the present catalog.
\ir ../setup.psql
\ir variables.psql
SELECT i, row_security_active(oid) IS TRUE AS row_security, relrowsecurity AS has_policies,
       CASE WHEN has_schema_privilege(relnamespace, 'USAGE')
            THEN oid IS DISTINCT FROM to_regclass((:'names'::text[])[i]) ELSE false END AS renamed
FROM :by_oid c;
