-- How the publications cover each table, unlogged ones included: one row for each pair.
-- The last three columns tell why the application's UPDATE and DELETE fail, or lose their old key.
\ir setup.psql
\ir publisher/variables.psql
WITH
\if :since_15
\else
:before_15,
\endif
:chosen_publications
SELECT c.oid AS relid, pubname, actions, height, sent_as,
       prqual IS NOT NULL AS filtered, (listed IS NOT NULL AND NOT stored <@ listed) AS omits_columns,
       CASE WHEN NOT whole_row THEN (SELECT min(x) FROM unnest(in_filter) x WHERE x <> ALL (key)) END
           AS filter_column_outside_key,
       listed IS NOT NULL AND (whole_row OR NOT key <@ listed) AS list_lacks_key,
       (SELECT min(attname::text) FROM pg_attribute
        WHERE attrelid = c.oid AND attnum > 0 AND attgenerated <> '' AND NOT attisdropped
          AND CASE WHEN whole_row THEN :'since_18' ELSE attname = ANY (key) END
          AND (attgenerated = 'v' OR NOT :'since_18'
               OR NOT coalesce(attname = ANY (listed), publishes_stored))) AS unpublished_generated
FROM pg_class c, publications p, LATERAL :coverage v, LATERAL (
    SELECT relreplident = 'f' AS whole_row,
           ARRAY(SELECT attname::text FROM :key k, pg_attribute
                 WHERE is_identity AND attrelid = c.oid AND attnum = ANY (attnums)) AS key
    OFFSET 0) k,

-- Printing a row filter would lock its table.
LATERAL (
    SELECT array_agg(attname::text) FILTER (WHERE attnum > 0 AND attgenerated = '') AS stored,
           array_agg(attname::text) FILTER (WHERE attnum = ANY (prattrs)) AS listed,
           array_agg(attname::text) FILTER (WHERE prqual::text ~ (':varattno ' || attnum || ' ')) AS in_filter
    FROM pg_attribute
    WHERE attrelid = sent_as AND NOT attisdropped AND (prattrs IS NOT NULL OR prqual IS NOT NULL)) l
WHERE relkind IN ('r', 'p') AND relpersistence <> 't' AND c.oid >= 16384
ORDER BY relid, pubname;
