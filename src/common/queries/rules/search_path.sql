-- The functions that writing a row calls, and whose bodies name an object without its schema.
-- Replication writes with an empty search_path.  A superuser parks the CHECK constraints that
-- the sender has too.
--
-- This is for a receiver that lacks the extension, whose syncpool.check() has the parser's help.
\ir ../setup.psql
WITH RECURSIVE unparked AS (
    SELECT oid, conrelid, contypid FROM :checks c
    WHERE current_setting('is_superuser') = 'off'
       OR key NOT IN (SELECT key COLLATE "C" FROM json_to_recordset(:'facts') f (key text))),
candidates AS (
    SELECT p.oid, proname, nspname,
           regexp_replace(prosrc, '--[^\n]*|/\*([^*]|\*+[^*/])*\*+/|''[^'']*''', ' ', 'g') AS body
    FROM pg_proc p JOIN pg_language l ON l.oid = prolang JOIN :schemas n ON n.oid = pronamespace
    WHERE lanname IN ('sql', 'plpgsql') AND concat(prosrc, proconfig) !~ 'search_path'),
called (relid, function) AS (
    SELECT relid, refobjid
    FROM (SELECT indrelid, 'pg_class'::regclass, indexrelid FROM pg_index
          UNION ALL SELECT conrelid, 'pg_constraint'::regclass, oid FROM unparked
          UNION ALL SELECT attrelid, 'pg_constraint'::regclass, c.oid FROM unparked c
                    JOIN pg_attribute ON atttypid = contypid WHERE contypid <> 0
          UNION ALL SELECT adrelid, d.tableoid, d.oid FROM pg_attrdef d
                    JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum) AND attgenerated <> ''
          -- Partition keys, and generated columns before 15
          UNION ALL SELECT oid, tableoid, oid FROM pg_class WHERE relkind IN ('r', 'p')
         ) o (relid, class, object)
    JOIN pg_depend ON (classid, objid) = (class, object) AND refclassid = 'pg_proc'::regclass
    UNION
    SELECT relid, callee FROM called JOIN candidates caller ON caller.oid = function, LATERAL (
        SELECT refobjid FROM pg_depend
        WHERE classid = 'pg_proc'::regclass AND objid = function AND refclassid = classid
        UNION ALL
        SELECT c.oid FROM regexp_matches(caller.body, '(\w+)"?\."?(\w+)"?\s*\(', 'g') m
        JOIN candidates c ON c.nspname IN (m[1], lower(m[1])) AND c.proname IN (m[2], lower(m[2]))
    ) c (callee)),
users AS (
    SELECT function, min(label) AS label FROM called JOIN :relations r ON r.oid = relid
    WHERE has_data GROUP BY function),
names AS (
    SELECT DISTINCT function, label, kind, coalesce(m[1], lower(m[2])) AS name
    FROM users JOIN candidates c ON c.oid = function,
         (VALUES ('function', '(?<![.\w"])(?<!into\s+)%s\s*\('),
                 ('type', '::\s*%s(?![.\w])'),
                 ('relation', '(?<!(?:distinct|\(\s*(?!select)\w+)\s+)\m(?:from|join)\s+%s(?![.\w])')
         ) p (kind, pattern),
         regexp_matches(body, format(pattern, '(?:"([^"]+)"|(\w+))'), 'gi') m)
SELECT format('writing to table "%s" on the %s calls function %s, which needs a search_path: it '
              'names %s "%s" without a schema', label, :'label', function::regprocedure, kind,
              name) AS problem,
       format('Run ALTER FUNCTION %s SET search_path = %s %s.', function::regprocedure, schemas,
              CASE WHEN EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_proc'::regclass
                                AND objid = function AND deptype = 'e')
                   THEN 'there, or update its extension' ELSE 'on both servers' END) AS hint
FROM names, LATERAL (
    SELECT string_agg(DISTINCT schema::regnamespace::text, ', ')
    FROM (SELECT pronamespace FROM pg_proc WHERE kind = 'function' AND proname = name::name
          UNION ALL SELECT typnamespace FROM pg_type WHERE kind = 'type' AND typname = name::name
          UNION ALL SELECT relnamespace FROM pg_class WHERE kind = 'relation' AND relname = name::name
         ) o (schema)
    HAVING every(schema IN (SELECT oid FROM :schemas s))) s (schemas);
