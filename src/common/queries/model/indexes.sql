-- Indexes, constraints, triggers and statistics objects.  model.h describes the result.
\ir ../setup.psql
WITH rels AS MATERIALIZED (SELECT oid FROM :relations r WHERE NOT in_extension),
indexes AS MATERIALIZED (
    SELECT '1259/' || indexrelid AS id, indexrelid, indrelid, indisvalid, indisclustered, c.*,
           indexrelid IN (SELECT conindid FROM pg_constraint WHERE contype IN ('p', 'u', 'x'))
               AS of_constraint
    FROM pg_index, LATERAL (SELECT relkind, reloptions, reltablespace FROM pg_class
                            WHERE oid = indexrelid OFFSET 0) c
    WHERE (indrelid IN (TABLE rels)) IS TRUE)

-- A dump leaves out an index whose build has failed.
SELECT id, '1259/' || indrelid AS parent, 'index' AS kind, indexrelid::regclass::text AS object,
       concat_ws(' ', CASE WHEN NOT of_constraint THEN pg_get_indexdef(indexrelid) END,
           (SELECT 'PARTITION OF ' || inhparent::regclass FROM pg_inherits WHERE inhrelid = indexrelid),
           CASE WHEN NOT indisvalid AND relkind = 'i' THEN 'INVALID' END) AS definition,
       NULL AS owner,
       CASE WHEN of_constraint OR (NOT indisvalid AND relkind = 'i') THEN 'optional' END AS note
FROM indexes

UNION ALL
SELECT NULL, id, 'storage', NULL,
       nullif(concat_ws(' ', CASE WHEN indisclustered THEN 'CLUSTER' END,
           (SELECT string_agg(x, ', ' ORDER BY x COLLATE "C") FROM unnest(reloptions) x
            WHERE of_constraint),
           (SELECT string_agg(format('COLUMN %s STATISTICS %s', attnum, attstattarget), ', ' ORDER BY attnum)
            FROM pg_attribute WHERE attrelid = indexrelid AND attstattarget >= 0)), ''), NULL, NULL
FROM indexes

UNION ALL
SELECT NULL, id, 'tablespace', NULL,
       (SELECT quote_ident(spcname) FROM pg_tablespace WHERE oid = reltablespace), NULL, NULL
FROM indexes
WHERE reltablespace <> 0 AND NOT EXISTS (SELECT FROM :exclusions x WHERE kind = 'tablespaces')

-- The foreign keys that partitions get are named as the version and the order of creation have
-- it, and a dump does not say whether an inherited constraint has been validated.
-- NOT NULL is with the column, and is listed here for a name that a dump would give.
UNION ALL
SELECT tableoid || '/' || oid, '1259/' || conrelid, 'constraint',
       format('%I on %s', conname, conrelid::regclass),
       CASE WHEN conislocal THEN pg_get_constraintdef(oid)
            ELSE regexp_replace(pg_get_constraintdef(oid), ' NOT VALID$', '')
                 || CASE WHEN contype = 'c' AND (SELECT NOT relispartition FROM pg_class WHERE oid = conrelid)
                         THEN ' INHERITED' ELSE '' END END, NULL,
       CASE WHEN contype = 'n' AND (NOT conislocal OR rtrim(conname, '0123456789') = (
                SELECT format('%s_%s_not_null', relname, attname) FROM pg_class c JOIN pg_attribute ON attrelid = c.oid
                WHERE c.oid = conrelid AND attnum = conkey[1]))
            THEN 'optional' END
FROM pg_constraint
WHERE contype <> 't' AND (contype <> 'f' OR conparentid = 0)
  AND (contype <> 'n' OR :'older'::int >= 180000) AND (conrelid IN (TABLE rels)) IS TRUE

UNION ALL
SELECT tableoid || '/' || oid, '1259/' || tgrelid, 'trigger',
       format('%I on %s', tgname, tgrelid::regclass),
       pg_get_triggerdef(oid) || CASE tgenabled WHEN 'D' THEN ' DISABLED' WHEN 'R' THEN ' ENABLED REPLICA'
                                                WHEN 'A' THEN ' ENABLED ALWAYS' ELSE '' END, NULL, NULL
FROM pg_trigger
WHERE (tgconstraint = 0 OR (SELECT contype FROM pg_constraint WHERE oid = tgconstraint) = 't')
  AND tgname !~ '^syncpool_' AND (tgrelid IN (TABLE rels)) IS TRUE

UNION ALL
SELECT tableoid || '/' || oid, '1259/' || stxrelid, 'statistics',
       format('%s.%I', stxnamespace::regnamespace, stxname),
       concat_ws(' ', pg_get_statisticsobjdef(oid),
                 'STATISTICS ' || nullif(to_jsonb(s) ->> 'stxstattarget', '-1')),
       stxowner::regrole::text, NULL
FROM pg_statistic_ext s WHERE (stxrelid IN (TABLE rels) AND stxnamespace IN :namespaces) IS TRUE;
