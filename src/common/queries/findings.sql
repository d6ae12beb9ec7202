-- The first findings of each rule.  rules.c puts the rules before this, as "found".
\ir setup.psql
\if :{?limit} \else \set limit 50 \\ WITH found (rule, finding) AS (VALUES (0, jsonb '{}')) \endif
SELECT * FROM (
    SELECT rule, problem, hint, "table", is_warning IS TRUE AS is_warning,
           row_number() OVER (alike ORDER BY hint COLLATE "C", problem COLLATE "C") AS position,
           count(*) OVER alike AS total
    FROM found, jsonb_to_record(finding) AS (problem text, hint text, "table" text, is_warning bool)
    WINDOW alike AS (PARTITION BY rule, is_warning IS TRUE)) f
WHERE position <= :'limit'
ORDER BY rule, is_warning, position;
