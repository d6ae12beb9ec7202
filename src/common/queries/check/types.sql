-- Domains, enums and arrays of either: what each is made of, and which values it accepts.  With
-- "all_rules", also by the constraints that old values may violate.
\ir ../setup.psql
\if :{?all_rules} \else \set all_rules true \endif
SELECT oid, CASE WHEN typtype = 'b' THEN typelem ELSE typbasetype END AS inner_type, typtypmod,
       typtype = 'b' AS is_array,
       concat_ws(' ',
           (SELECT string_agg(quote_literal(enumlabel), ' ' ORDER BY enumlabel) FROM pg_enum
            WHERE enumtypid = t.oid),
           -- One that a migration has parked counts as it will come back.
           (SELECT string_agg(regexp_replace(pg_get_expr(conbin, 0),
                                             '^..''parked by pg_syncpool''[^)]*. OR (.*).$', '\1'),
                              ' ' ORDER BY conname) FROM pg_constraint
            WHERE contypid = t.oid AND contype = 'c' AND (convalidated OR :all_rules)),
           CASE WHEN typnotnull THEN 'NOT NULL' END) AS rules
FROM pg_type t
WHERE typtype IN ('d', 'e') OR oid IN (SELECT typarray FROM pg_type WHERE typtype IN ('d', 'e'));
