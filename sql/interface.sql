-- The names, types and comments that users' scripts rely on.
CREATE EXTENSION pg_syncpool;
\pset format unaligned
\pset tuples_only on

SELECT attrelid::regclass, attname, format_type(atttypid, NULL)
FROM pg_attribute JOIN pg_class c ON c.oid = attrelid
WHERE relnamespace = 'syncpool'::regnamespace AND relkind = 'v'
ORDER BY relname, attnum;

SELECT proname || '(' || pg_get_function_arguments(oid) || ')',
       CASE WHEN proname NOT LIKE 'get\_%' THEN pg_get_function_result(oid) END
FROM pg_proc WHERE pronamespace = 'syncpool'::regnamespace ORDER BY proname;

SELECT name, boot_val, unit, context FROM pg_settings
WHERE name LIKE 'syncpool.%' AND context <> 'internal' ORDER BY name;

-- Nothing lacks a comment.
SELECT oid::regclass FROM pg_class
WHERE relnamespace = 'syncpool'::regnamespace AND relkind <> 'i'
  AND obj_description(oid, 'pg_class') IS NULL;

SELECT attrelid::regclass, attname
FROM pg_attribute JOIN pg_class c ON c.oid = attrelid
WHERE relnamespace = 'syncpool'::regnamespace AND relkind <> 'i' AND attnum > 0
  AND col_description(attrelid, attnum) IS NULL;

SELECT proname FROM pg_proc
WHERE pronamespace = 'syncpool'::regnamespace AND obj_description(oid, 'pg_proc') IS NULL;

-- No function runs as its owner, or answers a null with a silent null.
SELECT proname FROM pg_proc
WHERE pronamespace = 'syncpool'::regnamespace AND (prosecdef OR proisstrict);

DROP EXTENSION pg_syncpool;
SELECT count(*) FROM pg_namespace WHERE nspname = 'syncpool';
