-- The functions that writing a row of a table calls directly, apart from those that are built in.
-- The "facts" are the keys of CHECK constraints that are yet to be parked.  This locks no table.
\ir ../setup.psql
WITH RECURSIVE checks AS (
    SELECT conrelid, contypid, conname, conbin::text AS tree FROM pg_constraint c
    WHERE contype = 'c' AND oid >= 16384 AND conbin::text NOT LIKE '{BOOLEXPR :boolop or :args ({NULLTEST :arg {CONST %'
\if :since_18
      AND conenforced
\endif
      AND (:'facts' = '[]' OR oid NOT IN (
          SELECT oid FROM :checks k JOIN json_to_recordset(:'facts') f (key text) ON k.key = f.key))),
-- Each domain's constraints, for the domains and arrays over it too.
domains (type, name, tree) AS (
    SELECT contypid, typname, tree FROM checks JOIN pg_type t ON t.oid = contypid
    UNION
    SELECT t.oid, name, tree FROM domains JOIN pg_type t ON type = coalesce(nullif(typbasetype, 0), typelem)),
callers (relid, kind, name, tree) AS (
    SELECT conrelid, 'check constraint', conname, tree FROM checks WHERE conrelid <> 0
    UNION ALL
    SELECT attrelid, 'domain', name, tree FROM domains JOIN pg_attribute ON atttypid = type
    UNION ALL
    SELECT adrelid, CASE attgenerated WHEN '' THEN 'the default of column' ELSE 'column' END, attname, adbin::text
    FROM pg_attrdef JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum)
    UNION ALL
    SELECT indrelid, 'index', (SELECT relname FROM pg_class WHERE oid = indexrelid), concat(indexprs, indpred)
    FROM pg_index WHERE indexprs IS NOT NULL OR indpred IS NOT NULL
    UNION ALL
    SELECT tgrelid, 'trigger', tgname, concat('funcid ', tgfoid, ' ', tgqual) FROM pg_trigger
    WHERE tgenabled IN ('A', 'R')
    UNION ALL
    SELECT partrelid, 'the partition key of', (SELECT relname FROM pg_class WHERE oid = partrelid), partexprs::text
    FROM pg_partitioned_table)
SELECT DISTINCT relid::text COLLATE "C", kind, name, m[1]::oid AS function,
       kind = 'the default of column' AS is_default, kind = 'trigger' AS is_trigger,
       (SELECT label FROM :relations r WHERE oid = relid AND has_data) AS label
FROM callers, regexp_matches(tree, 'funcid (\d+)', 'g') m WHERE m[1]::oid >= 16384
ORDER BY 1, 2, 3, 4;
