-- What the definitions of the tables in an array guarantee about their rows.  A column is "strict"
-- if it is NOT NULL, and a key if it is not deferrable.
\ir ../setup.psql
\if :{?tables} \else \set tables '{1259}' \endif
SELECT t.oid, f.* FROM unnest(:'tables'::oid[]) t (oid), LATERAL (
    SELECT 'column' AS kind, attname AS name, atttypid AS type, atttypmod AS typmod,
           format_type(atttypid, atttypmod) AS text,
           attnotnull AND NOT (:'since_18' AND EXISTS (
               SELECT FROM pg_constraint
               WHERE conrelid = t.oid AND contype = 'n' AND conkey[1] = attnum AND NOT convalidated)) AS strict
    FROM pg_attribute WHERE attrelid = t.oid AND attnum > 0 AND NOT attisdropped
    UNION ALL
    SELECT 'check', conname, 0, 0, pg_get_expr(conbin, conrelid), true FROM pg_constraint
    WHERE conrelid = t.oid AND contype = 'c' AND convalidated
    UNION ALL
    SELECT 'key', (SELECT relname FROM pg_class WHERE oid = indexrelid), 0, 0,
           (SELECT coalesce(string_agg(quote_ident(attname), ' '), '') FROM pg_attribute
            WHERE attrelid = t.oid AND attnum = ANY (indkey[0 : indnkeyatts - 1])
              AND indexprs IS NULL AND indpred IS NULL AND NOT indisexclusion), indimmediate
    FROM pg_index WHERE indrelid = t.oid AND indisvalid AND (indisunique OR indisexclusion)
    OFFSET 0) f;
