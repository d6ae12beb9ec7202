-- How the publications, a JSON array of names, cover each table: one row for each pair.
--
-- pg_get_publication_tables() would wait for every locked table, and says nothing of unlogged ones
-- or of partitions that are sent as their root.  So its rules are applied here.  A publication
-- covers a table through the table itself or any ancestor.  One that publishes via the root sends
-- it as the topmost of those.  A column list or row filter counts only on the table that it is
-- sent as, and only if nothing wider in the publication covers that.
--
-- The last three columns tell why the application's UPDATE and DELETE fail, or lose their old key.
\ir setup.psql
\if :{?publications} \else \set publications '["' :publication '"]' \endif
WITH RECURSIVE publications AS MATERIALIZED (
    SELECT oid AS pubid, pubname, puballtables, (j -> 'pubviaroot')::bool IS TRUE AS via_root,
           pubinsert::int + 2 * pubupdate::int + 4 * pubdelete::int + 8 * pubtruncate::int AS actions,
           (j ->> 'pubgencols' = 's') IS TRUE AS publishes_stored,
\if :since_15
           ARRAY(SELECT pnnspid FROM pg_publication_namespace WHERE pnpubid = p.oid) AS schemas
\else
           '{}'::oid[] AS schemas
\endif
    FROM pg_publication p, to_jsonb(p) j
    WHERE pubname::text IN (SELECT json_array_elements_text(:'publications'))),
lineage (relid, ancestor, schema, is_partition, height) AS (
    SELECT oid, oid, relnamespace, relispartition, 0 FROM pg_class
    WHERE relkind IN ('r', 'p') AND relpersistence <> 't' AND oid >= 16384
    UNION ALL
    SELECT relid, p.*, height + 1
    FROM lineage, LATERAL (SELECT oid, relnamespace, relispartition FROM pg_class
                           WHERE oid = (SELECT inhparent FROM pg_inherits WHERE inhrelid = ancestor)
                           OFFSET 0) p
    WHERE is_partition),
covered AS MATERIALIZED (
    SELECT DISTINCT ON (relid, pubname) relid, p.*, puballtables OR schema = ANY (schemas) AS wholly,
           CASE WHEN via_root THEN ancestor ELSE relid END AS sent_as,
           CASE WHEN via_root THEN height ELSE 0 END AS height
    FROM lineage l, publications p
    WHERE puballtables OR schema = ANY (schemas)
       OR (SELECT true FROM pg_publication_rel WHERE prrelid = ancestor AND prpubid = pubid)
    ORDER BY relid, pubname, CASE WHEN via_root THEN -l.height ELSE l.height END)

SELECT relid, pubname, actions, height, CASE WHEN via_root OR relkind = 'r' THEN sent_as END AS sent_as,
       filtered IS TRUE AS filtered, (listed IS NOT NULL AND NOT stored <@ listed) AS omits_columns,
       CASE WHEN NOT whole_row THEN (SELECT min(x) FROM unnest(in_filter) x WHERE x <> ALL (key)) END
           AS filter_column_outside_key,
       listed IS NOT NULL AND (whole_row OR NOT key <@ listed) AS list_lacks_key,
       (SELECT min(attname::text) FROM pg_attribute
        WHERE attrelid = relid AND attnum > 0 AND attgenerated <> '' AND NOT attisdropped
          AND CASE WHEN whole_row THEN :'since_18' ELSE attname = ANY (key) END
          AND (attgenerated = 'v' OR NOT :'since_18'
               OR NOT coalesce(attname = ANY (listed), publishes_stored))) AS unpublished_generated
FROM covered, LATERAL (
    SELECT relkind, relreplident = 'f' AS whole_row,
           ARRAY(SELECT attname::text FROM :key k, pg_attribute
                 WHERE is_identity AND attrelid = c.oid AND attnum = ANY (attnums)) AS key
    FROM pg_class c WHERE oid = relid OFFSET 0) c

-- Printing a row filter would lock its table.
LEFT JOIN LATERAL (
    SELECT bool_or(j ->> 'prqual' IS NOT NULL) AS filtered,
           array_agg(attname::text) FILTER (WHERE attnum > 0 AND attgenerated = '') AS stored,
           array_agg(attname::text) FILTER (WHERE j -> 'prattrs' @> to_jsonb(attnum)) AS listed,
           array_agg(attname::text) FILTER (WHERE j ->> 'prqual' ~ (':varattno ' || attnum || ' ')) AS in_filter
    FROM pg_publication_rel r, to_jsonb(r) j,
         LATERAL (SELECT * FROM pg_attribute WHERE attrelid = prrelid AND NOT attisdropped
                    AND coalesce(j ->> 'prqual', j ->> 'prattrs') IS NOT NULL
                  OFFSET 0) a
    WHERE prrelid = sent_as AND prpubid = pubid AND NOT wholly) l ON true
ORDER BY relid, pubname;
