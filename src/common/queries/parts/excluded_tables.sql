-- The OIDs of the relations that --exclude-table names, and of their indexes and sequences.
-- The sequence of an identity column goes with its table alone.
(SELECT unnest(ARRAY(
     WITH named AS (
         SELECT c.oid FROM :exclusions x JOIN pg_namespace n ON nspname ~ x.schema
         JOIN pg_class c ON relnamespace = n.oid AND relname ~ x.name
         WHERE kind = 'table' AND relkind IN ('r', 'p', 'f', 'v', 'm', 'S')
           AND (relkind <> 'S' OR NOT EXISTS (SELECT FROM pg_depend
                WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'i')))
     TABLE named
     UNION ALL
     SELECT indexrelid FROM named JOIN pg_index ON indrelid = oid
     UNION ALL
     SELECT seqrelid FROM named JOIN pg_depend ON refclassid = 'pg_class'::regclass AND refobjid = oid
     JOIN pg_sequence ON classid = 'pg_class'::regclass AND seqrelid = objid
     WHERE deptype IN ('a', 'i'))))
