-- A row for each table, with the members of SyncpoolDefinition.  Their text is stored, so it must
-- not change.  "known" has the partitions of earlier readings, and is null if there are none.  With
-- "all_plain", no table is partitioned.
\ir ../setup.psql
\ir variables.psql
\if :{?all_plain} \else \set all_plain false \endif
\if :{?known} \else \set known '{}' \endif
WITH
\if :since_15
\else
:before_15,
\endif
:chosen_publications
SELECT (SELECT oid FROM pg_class WHERE relname = t.relname::name
          AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = t.nspname::name)) AS namesake, d.*
FROM unnest(:'oids'::oid[], :'nspnames'::text[], :'relnames'::text[]) WITH ORDINALITY t (oid, nspname, relname, i)
LEFT JOIN LATERAL (SELECT
    concat(c.relkind, c.relreplident, (SELECT translate(indkey::text, ' ', ':') FROM :key k WHERE is_identity))
        AS identity,

    -- Moving a table to another schema updates its row in pg_depend.
    (SELECT string_agg(concat(pubid, ':', version, ':', by_table, ':', CASE WHEN by_schema IS NOT NULL THEN
                concat(by_schema, '/', (SELECT xmin FROM pg_depend
                                        WHERE classid = 'pg_class'::regclass AND objid = ancestor
                                          AND refclassid = 'pg_namespace'::regclass LIMIT 1)) END),
                       ' ' ORDER BY pubid, ancestor)
            || CASE WHEN c.relispartition THEN concat((
                   SELECT string_agg((SELECT ' ' || xmin FROM pg_inherits WHERE inhrelid = x.relid LIMIT 1), '')
                   FROM pg_partition_ancestors(c.oid) x)) ELSE '' END
     FROM publications p, LATERAL :listings l) AS publications,

    (SELECT string_agg(concat_ws(':', attnum, encode(namesend(attname), 'hex'), xmin, atttypid,
                                 nullif(attgenerated::text, '')), ' ' ORDER BY attnum)
     FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped) AS columns,

    m.members, m.gained_rows,

    -- RENAME and SET SCHEMA update a table's row type, and SET SCHEMA its row in pg_depend.  Neither
    -- row is then from the command that made the system columns.  The name matters only for the table
    -- whose changes are published.  An xid that seems to lie in the future is a very old one.
    CASE WHEN c.relkind = 'p' OR c.relispartition THEN (
        SELECT string_agg(r.xmin::text, ' ') FROM pg_partition_ancestors(c.oid) a, LATERAL (
            SELECT xmin, cmin FROM pg_type WHERE oid = c.reltype AND a.relid = c.oid AND c.relkind = 'p'
            UNION ALL
            SELECT xmin, cmin FROM pg_depend
            WHERE classid = c.tableoid AND objid = a.relid AND refclassid = 'pg_namespace'::regclass
              AND a.relid <> c.oid) r
        WHERE age(r.xmin) > 0 AND NOT EXISTS (
            SELECT FROM pg_attribute s
            WHERE s.attrelid = a.relid AND s.attnum = -1 AND s.xmin = r.xmin AND s.cmin = r.cmin OFFSET 0))
    END AS moves,

    -- Goes through the types that the columns are made of.  In pg_depend an array, a domain and a
    -- range each depend on the type of their contents.
    (WITH RECURSIVE y (oid) AS (
         SELECT atttypid FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND atttypid >= 16384
         UNION
         SELECT part.oid FROM y, LATERAL (
             SELECT refobjid FROM pg_depend
             WHERE classid = 'pg_type'::regclass AND objid = y.oid AND refclassid = classid
             UNION ALL
             SELECT atttypid FROM pg_attribute
             WHERE attrelid = (SELECT typrelid FROM pg_type WHERE oid = y.oid) AND attnum > 0) part (oid))
     SELECT to_hex(sum(hashtext(concat(y.oid, ':', r.xmin)))) FROM y, LATERAL (
         SELECT xmin FROM pg_enum WHERE enumtypid = y.oid
         UNION ALL
         SELECT xmin FROM pg_attribute
         WHERE attrelid = (SELECT typrelid FROM pg_type WHERE oid = y.oid) AND attnum > 0
         OFFSET 0) r) AS types,

    (SELECT xmin::text FROM pg_type WHERE oid = c.reltype) AS named

    FROM pg_class c, LATERAL (
\if :all_plain
        SELECT concat_ws(':', c.oid, c.relfilenode, 0, c.reltoastrelid, c.relpersistence), false
\else
        -- The stream has all rows of a new partition if it is no foreign table, and it and each new
        -- table above it were created in their place and never detached.  ATTACH PARTITION updates
        -- the rows of all user columns, but not those of the system columns.
        WITH RECURSIVE m AS (
            SELECT c.oid, c.relkind, c.relfilenode, c.reltoastrelid, c.relpersistence, '0'::xid AS joined,
                   true AS streamed
            UNION ALL
            SELECT l.*, h.xmin, m.streamed AND (
                :'known'::oid[] IS NULL OR l.oid IN (SELECT unnest(:'known'::oid[]))
                OR l.relkind <> 'f' AND EXISTS (
                    SELECT FROM pg_attribute s, pg_attribute u
                    WHERE s.attrelid = l.oid AND s.attnum = -1 AND u.attrelid = l.oid AND u.attnum > 0
                      AND NOT u.attislocal AND u.xmin = s.xmin AND u.cmin = s.cmin OFFSET 0))
            FROM m, LATERAL (SELECT xmin, inhrelid FROM pg_inherits WHERE inhparent = m.oid OFFSET 0) h,
                 LATERAL (SELECT oid, relkind, relfilenode, reltoastrelid, relpersistence FROM pg_class
                          WHERE oid = h.inhrelid OFFSET 0) l
            WHERE m.relkind = 'p')
        SELECT string_agg(concat_ws(':', oid, relfilenode, joined, reltoastrelid, relpersistence), ' ' ORDER BY oid),
               bool_or(CASE WHEN streamed OR relkind = 'p' THEN false
                            ELSE relkind <> 'r' OR pg_relation_size(oid) IS DISTINCT FROM 0 END)
        FROM m
\endif
    ) m (members, gained_rows)
    WHERE c.oid = t.oid OFFSET 0) d ON true
ORDER BY t.i;
