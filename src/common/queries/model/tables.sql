-- Tables and sequences, and the columns of all relations.  model.h describes the result.
\ir ../setup.psql
WITH rels AS MATERIALIZED (
    SELECT oid, '1259/' || oid AS id, oid::regclass::text AS name, relkind, relpersistence, relam,
           reloftype, relispartition, pg_get_expr(relpartbound, oid) AS bound, reloptions,
           reltoastrelid, relrowsecurity, relforcerowsecurity, relreplident, reltablespace,
           relowner::regrole::text AS owner
    FROM :relations r WHERE relkind IN ('r', 'p', 'f', 'v', 'm', 'S') AND NOT in_extension),
disabled AS MATERIALIZED (
    SELECT tgrelid, (SELECT quote_ident(conname) FROM pg_constraint WHERE oid = tgconstraint) COLLATE "C" AS name
    FROM pg_trigger WHERE tgname ~ '^(RI|PK|Unique)_ConstraintTrigger_' AND tgenabled IN ('D', 'R')),
columns AS MATERIALIZED (
    SELECT r.id || '/' || attnum AS id, r.id AS parent, relkind, relispartition,
           r.name || '.' || quote_ident(attname) AS name, a.*
    FROM rels r, LATERAL (
        SELECT attrelid, attname, attnum, atttypid, atttypmod, attcollation, attnotnull, attidentity,
               attgenerated, attislocal, attstorage, attstattarget, attoptions,
               attfdwoptions AS options,
\if :since_14
               attcompression,
\else
               ''::"char" AS attcompression,
\endif
               (SELECT typstorage FROM pg_type WHERE oid = atttypid),
               CASE WHEN atthasdef THEN
                   (SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef
                    WHERE adrelid = attrelid AND adnum = attnum) END AS expression
        FROM pg_attribute WHERE attrelid = r.oid AND attnum > 0 AND NOT attisdropped OFFSET 0) a
    WHERE relkind <> 'S')

SELECT id, NULL AS parent, CASE relkind WHEN 'f' THEN 'foreign table' ELSE 'table' END AS kind,
       name AS object,
       concat_ws(' ', CASE WHEN relpersistence = 'u' AND relkind = 'r' THEN 'UNLOGGED' END, 'TABLE',
           'OF ' || nullif(reloftype, 0)::regtype,
           CASE WHEN relispartition THEN 'PARTITION OF ' ELSE 'INHERITS ' END ||
               (SELECT string_agg(concat(inhparent::regclass
\if :since_14
                                  , CASE WHEN inhdetachpending THEN ' DETACH PENDING' END
\endif
                                  ), ', ' ORDER BY inhseqno)
                FROM pg_inherits WHERE inhrelid = r.oid),
           bound, CASE WHEN relkind = 'p' THEN 'PARTITION BY ' || pg_get_partkeydef(oid) END,
           (SELECT 'USING ' || quote_ident(amname) FROM pg_am WHERE oid = relam AND amname <> 'heap'),
           (SELECT 'WITH (' || string_agg(x, ', ' ORDER BY x COLLATE "C") || ')'
            FROM unnest(reloptions) x),
           (SELECT concat_ws(' ', 'SERVER', quote_ident(srvname), :options_digest)
            FROM pg_foreign_table f (relid, server, options), pg_foreign_server s
            WHERE relkind = 'f' AND relid = r.oid AND s.oid = server),

           -- No dump shows that its foreign keys and deferrable constraints are not enforced.
           CASE WHEN oid IN (SELECT tgrelid FROM disabled) THEN
               (SELECT 'DISABLE TRIGGER ALL FOR ' || string_agg(DISTINCT name, ', ' ORDER BY name)
                FROM disabled WHERE tgrelid = r.oid) END,
           CASE WHEN relrowsecurity THEN 'ENABLE ROW LEVEL SECURITY' END,
           CASE WHEN relforcerowsecurity THEN 'FORCE ROW LEVEL SECURITY' END) AS definition,
       owner, NULL AS note
FROM rels r WHERE relkind IN ('r', 'p', 'f')

-- A dump puts a child's inherited columns first, wherever they were.
UNION ALL
SELECT NULL, id, 'column order', name,
       (SELECT coalesce(string_agg(quote_ident(attname), ', ' ORDER BY attnum), '') FROM pg_attribute
        WHERE attrelid = r.oid AND attnum > 0 AND NOT attisdropped
          AND (relispartition OR attinhcount = 0)), NULL, NULL
FROM rels r WHERE relkind IN ('r', 'p', 'f')

UNION ALL
SELECT NULL, id, 'type', name,
       (SELECT format('(%s)', string_agg(quote_ident(attname) || ' ' || format_type(atttypid, atttypmod), ', '
                                         ORDER BY attnum))
        FROM pg_attribute WHERE attrelid = r.oid AND attnum > 0 AND NOT attisdropped), NULL, 'optional'
FROM rels r WHERE (oid IN :stored_rows) IS TRUE

UNION ALL
SELECT NULL, id, 'replica identity', name,
       CASE relreplident WHEN 'f' THEN 'FULL' WHEN 'n' THEN 'NOTHING' WHEN 'd' THEN 'DEFAULT'
            ELSE coalesce((SELECT 'USING INDEX ' || indexrelid::regclass FROM pg_index
                           WHERE indrelid = r.oid AND indisreplident), 'NOTHING') END, NULL, NULL
FROM rels r WHERE relkind IN ('r', 'p', 'm')

UNION ALL
SELECT NULL, id, 'tablespace', NULL,
       (SELECT quote_ident(spcname) FROM pg_tablespace WHERE oid = reltablespace), NULL, NULL
FROM rels WHERE reltablespace <> 0 AND NOT EXISTS (SELECT FROM :exclusions x WHERE kind = 'tablespaces')

UNION ALL
SELECT NULL, id, 'storage', NULL,
       (SELECT string_agg('toast.' || x, ', ' ORDER BY x COLLATE "C")
        FROM pg_class t, unnest(t.reloptions) x WHERE t.oid = r.reltoastrelid), NULL, NULL
FROM rels r WHERE reltoastrelid <> 0

-- Before 15 a sequence is logged even if its table is not.  That of an identity column is left
-- out with its table.
UNION ALL
SELECT id, CASE WHEN deptype = 'i' THEN '1259/' || refobjid END, 'sequence', name,
       concat_ws(' ',
           (SELECT format('AS %s INCREMENT %s MINVALUE %s MAXVALUE %s START %s CACHE %s%s',
                          seqtypid::regtype, seqincrement, seqmin, seqmax, seqstart, seqcache,
                          CASE WHEN seqcycle THEN ' CYCLE' END)
            FROM pg_sequence WHERE seqrelid = r.oid),
           CASE WHEN relpersistence = 'u' AND :'older'::int >= 150000 THEN 'UNLOGGED' END,
           CASE WHEN refobjid IN (SELECT oid FROM rels) THEN
               (SELECT format('OWNED BY %s.%I', attrelid::regclass, attname) FROM pg_attribute
                WHERE attrelid = refobjid AND attnum = refobjsubid) END), owner, NULL
FROM rels r LEFT JOIN LATERAL (
    SELECT refobjid, refobjsubid, deptype FROM pg_depend
    WHERE classid = 'pg_class'::regclass AND objid = r.oid AND deptype IN ('a', 'i')
      AND (refclassid = 'pg_class'::regclass) IS TRUE LIMIT 1) d ON true
WHERE relkind = 'S'

UNION ALL
SELECT id, parent, 'column', name,
       concat_ws(' ', format_type(atttypid, atttypmod),
           CASE WHEN attcollation <> 0
                 AND attcollation <> (SELECT typcollation FROM pg_type WHERE oid = atttypid)
                THEN 'COLLATE ' || (pg_identify_object('pg_collation'::regclass, attcollation, 0)).identity
           END,
           CASE WHEN attnotnull THEN 'NOT NULL' END,
           CASE WHEN attnotnull AND :'since_18' THEN
               (SELECT CASE WHEN connoinherit THEN 'NO INHERIT' WHEN NOT convalidated THEN 'NOT VALID' END
                FROM pg_constraint WHERE conrelid = attrelid AND contype = 'n' AND conkey[1] = attnum)
           END,
           CASE WHEN NOT relispartition THEN
               CASE attidentity WHEN 'a' THEN 'GENERATED ALWAYS AS IDENTITY'
                                WHEN 'd' THEN 'GENERATED BY DEFAULT AS IDENTITY' END END,
           'GENERATED ALWAYS AS (' || expression ||
               CASE attgenerated WHEN 's' THEN ') STORED' WHEN 'v' THEN ') VIRTUAL' END,
           CASE WHEN options IS NOT NULL THEN :options_digest END,
           CASE WHEN NOT attislocal AND NOT relispartition THEN 'INHERITED' END), NULL, NULL
FROM columns

UNION ALL
SELECT NULL, id, 'default', name, expression, NULL, NULL
FROM columns WHERE expression IS NOT NULL AND attgenerated = ''

-- Some minor releases keep a version of each column among its options.
UNION ALL
SELECT NULL, id, 'storage', NULL,
       nullif(concat_ws(' ',
           'STORAGE ' || CASE nullif(attstorage, typstorage) WHEN 'p' THEN 'PLAIN' WHEN 'm' THEN 'MAIN'
                              WHEN 'e' THEN 'EXTERNAL' WHEN 'x' THEN 'EXTENDED' END,
           'COMPRESSION ' || CASE attcompression WHEN 'p' THEN 'pglz' WHEN 'l' THEN 'lz4' END,
           'STATISTICS ' || nullif(attstattarget, -1),
           (SELECT string_agg(x, ', ' ORDER BY x COLLATE "C") FROM unnest(attoptions) x
            WHERE x !~ '^pg_attver=')), ''), NULL, NULL
FROM columns
WHERE relkind <> 'v' AND (attstorage <> typstorage OR attcompression <> '' OR attstattarget >= 0
                          OR attoptions IS NOT NULL);
