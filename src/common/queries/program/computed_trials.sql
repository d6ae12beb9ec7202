-- For the tables that are yet to be copied, queries that do with the rows what the target will.
-- Each returns a row if the result contradicts what is stored.  The "facts" are facts/locale.sql
-- of a target database that exists, and with --no-schema the "names" are its computed_names.sql.
--
-- The server has computed an expression for every row once, so a sample shows whether that works
-- outside the application's sessions too.  A table is read "whole" only if there is a reason to doubt.
\ir ../setup.psql
\if :{?names} \else \set names '[]' \endif
WITH target AS (
    SELECT t.encoding, t.encoding NOT IN (o.encoding, 'SQL_ASCII')
               AND (t.encoding <> 'UTF8' OR o.encoding !~ '^LATIN(1|2|9)$') AS may_not_convert,
           CASE WHEN t.locale <> o.locale THEN format('CREATE COLLATION pg_temp.syncpool_trial (%s);', CASE
               WHEN icu IS NULL THEN format('LC_COLLATE = %L, LC_CTYPE = %L', lc_collate, lc_ctype)
               ELSE format('PROVIDER = icu, LOCALE = %L', icu) END) END AS create_collation
    FROM json_to_recordset(:'facts') t (encoding text, locale text, lc_collate text, lc_ctype text, icu text),
         :default_order o),
stale_collations AS (
    SELECT oid FROM pg_collation
    WHERE CASE WHEN oid IN (SELECT unnest(indcollation) FROM pg_index WHERE indisunique)
               THEN collversion <> pg_collation_actual_version(oid) END
\if :since_15
    UNION ALL
    SELECT 100 FROM pg_database
    WHERE datname = current_database() AND datcollversion <> pg_database_collation_actual_version(oid)
\endif
),
-- The types of which not every value that is printed can be read again.
one_way AS (
    SELECT unnest(ARRAY[oid, typarray]) FROM pg_type
    WHERE typnamespace = 'pg_catalog'::regnamespace AND typname ~
        '^(regproc|regoper|aclitem|gtsvector|pg_(node_tree|ndistinct|dependencies|mcv_list|brin_.*summary))$'),
unmoved AS (
    SELECT oid FROM pg_class WHERE oid >= 16384 AND relpersistence <> 't'
      AND relnamespace <> 'pg_catalog'::regnamespace
    EXCEPT SELECT oid FROM :relations r),
subjects (kind, object, relid, tree, whole, recollate) AS (
    SELECT kind, object, relid, tree, replaced OR reads IS NOT NULL, false FROM :computed c
    UNION ALL
    SELECT 'entries', object, relid, tree, false, false FROM :computed c
    WHERE kind = 'index' AND NOT replaced AND reads IS NULL
    UNION ALL
    SELECT 'index', indexrelid, indrelid, concat(indexprs, indpred), true, false FROM pg_index
    WHERE indisunique AND indisvalid AND indcollation::oid[] && ARRAY(TABLE stale_collations)
    UNION ALL
    SELECT *, true, true FROM (
        SELECT 'index', indexrelid, indrelid, concat(indexprs, indpred) FROM pg_index
        WHERE indisunique AND indisvalid
        UNION ALL SELECT 'column', d.oid, adrelid, adbin::text FROM pg_attrdef d
        JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum) AND attgenerated = 's'
        UNION ALL SELECT 'check', oid, conrelid, conbin::text FROM pg_constraint
        WHERE contype = 'c' AND convalidated
    ) e (kind, object, relid, tree)
    WHERE (SELECT create_collation IS NOT NULL FROM target) AND EXISTS (
        SELECT FROM regexp_matches(tree, 'funcid (\d+) [^{]*:inputcollid 100 ', 'g') m
        JOIN pg_proc p ON p.oid = m[1]::oid AND p.oid < 16384
        WHERE proname ~ '^(lower|upper|initcap|(text_|bpchar)[lg][te])$|icn?like|regex')
    UNION ALL
    -- One that has become valid later may have been marked so by hand, to spare the scan.
    SELECT 'check', oid, conrelid, conbin::text, false, false FROM pg_constraint c
    WHERE contype = 'c' AND convalidated AND c.oid NOT IN (SELECT oid FROM :checks k WHERE may_vary)
      AND NOT xmin = (SELECT xmin FROM pg_depend WHERE classid = c.tableoid AND objid = c.oid LIMIT 1)
    UNION ALL
    SELECT 'value', attnum::int::oid, attrelid, '', true, false FROM pg_attribute
    WHERE attrelid >= 16384 AND attnum > 0 AND NOT attisdropped AND atttypid IN (TABLE one_way)
    UNION ALL
    -- Likewise a NOT NULL.  The statistics may also be older than the constraint.
    SELECT 'null', attnum::int::oid, attrelid, '', true, false
    FROM pg_stats s JOIN pg_attribute a ON a.attname = s.attname AND attnotnull
        AND attrelid = (SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
                        WHERE (relname, nspname) = (tablename, schemaname))
    WHERE null_frac > 0 AND NOT inherited
\if :since_18
      AND attrelid NOT IN (SELECT conrelid FROM pg_constraint WHERE contype = 'n' AND NOT convalidated)
\endif
    UNION ALL
    -- What a text search configuration (type 3734) gives may have changed.
    SELECT 'column', d.oid, adrelid, adbin::text, age(d.xmin) > ANY (
               SELECT age(xmin) FROM pg_ts_config_map UNION ALL SELECT age(xmin) FROM pg_ts_dict), false
    FROM pg_attrdef d JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum) AND attgenerated = 's'
    WHERE adbin::text LIKE '%:consttype 3734 %'
    UNION ALL
    -- SET STORAGE leaves the old rows as they are.
    SELECT 'plain', attnum::int::oid, attrelid, '', true, false FROM pg_attribute
    WHERE attrelid >= 16384 AND attlen = -1 AND attstorage = 'p' AND NOT attisdropped
      AND (SELECT typstorage <> 'p' FROM pg_type WHERE oid = atttypid)
    UNION ALL
    SELECT 'relation', attnum::int::oid, attrelid, '', EXISTS (SELECT FROM :exclusions x), false
    FROM pg_attribute WHERE attrelid >= 16384 AND atttypid = 'regclass'::regtype
    UNION ALL
    SELECT 'text', oid, oid, '', true, false FROM pg_class, target WHERE may_not_convert),
trials AS (
    SELECT s.*, name, label, relname, relowner, pg_relation_size(relid) AS bytes, t.*
    FROM subjects s JOIN :relations r ON r.oid = relid, LATERAL (
        SELECT format('index "%s"', (SELECT relname FROM pg_class WHERE oid = object)),
               concat(coalesce(pg_get_expr(indpred, indrelid), 'true'),
                      ' HAVING sum(num_nulls(', keys, comparisons, ')) < 0',
                      CASE WHEN is_unique THEN format(
                          ' OR count(*) FILTER (WHERE %s) > count(DISTINCT ROW(%s)) FILTER (WHERE %1$s)',
                          CASE WHEN to_jsonb(i) @> '{"indnullsnotdistinct": true}' THEN 'true'
                               ELSE format('num_nulls(%s) = 0', keys) END, keys) END),
               'it is no longer unique',
               'Remove the duplicates on the source and run REINDEX, or drop the index.'
        FROM pg_index i, LATERAL (
            SELECT string_agg(key, ', '), indisunique AND every(opcdefault OR opcname ~ '_pattern_ops$'),
                   string_agg(', ' || comparison || format('(%s, %1$s)', key), '')
            FROM :index_keys k) k (keys, is_unique, comparisons)
        WHERE kind = 'index' AND indexrelid = object
        UNION ALL
        -- A scan of the index must find the sample's values, and only rows that have them.
        SELECT format('index "%s"', (SELECT relname FROM pg_class WHERE oid = object)),
               format('false UNION ALL SELECT FROM (SELECT %1$s FROM ONLY %2$s TABLESAMPLE SYSTEM (%4$s)'
                      ' WHERE %3$s LIMIT 100) syncpool (value) WHERE num_nulls(value) = 0 AND'
                      ' (SELECT every(same) FROM (SELECT %5$s FROM ONLY %2$s WHERE %3$s AND %5$s LIMIT 100)'
                      ' s (same)) IS NOT TRUE', key, name, coalesce(pg_get_expr(indpred, indrelid), 'true'),
                      least(100, 1e8 / (pg_relation_size(relid) + 1)), format('%s %s syncpool.value', key, equality)),
               'its entries were made under other settings than the database''s',
               'Give the function the application''s time zone or other setting with ALTER FUNCTION ... SET '
               'on the source.'
        FROM pg_index, LATERAL :index_keys k
        WHERE kind = 'entries' AND indexrelid = object AND number = 1 AND indkey[0] = 0 AND equality IS NOT NULL
        UNION ALL
        SELECT format('column "%s"', attname),
               format('%I::text COLLATE "C" IS DISTINCT FROM (%s)::%s::text COLLATE "C"', attname,
                      pg_get_expr(adbin, adrelid), format_type(atttypid, atttypmod)),
               'that gives other values than are stored',
               format('Run UPDATE ONLY %s SET %2$I = %2$I on the source, or keep the values with '
                      'ALTER TABLE ... DROP EXPRESSION.', relid::regclass, coalesce((
                          SELECT min(attname::text) FROM pg_attribute
                          WHERE attrelid = relid AND tree ~ (':varattno ' || attnum || ' ')), attname))
        FROM pg_attrdef d JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum)
        WHERE kind = 'column' AND d.oid = object
        UNION ALL
        SELECT 'the partition key', 'true',
               'some rows now belong in another partition',
               'Delete those rows on the source, and insert them again through the partitioned table.'
        WHERE kind = 'partition'
        UNION ALL
        SELECT format('check constraint "%s"', conname), format('NOT (%s)', pg_get_expr(conbin, conrelid)),
               'some rows violate it', 'Correct them on the source, or add the constraint again as NOT VALID.'
        FROM pg_constraint WHERE kind = 'check' AND oid = object
        UNION ALL
        SELECT format('column "%s"', attname),
               format('num_nulls(%s(textout(%I::text)%s)) < 0', typinput, attname,
                      CASE WHEN typelem <> 0 THEN format(', %s, -1', typelem) END), NULL,
               format('Run ALTER TABLE %s ALTER %I TYPE text on the source, or correct those values.',
                      relid::regclass, attname)
        FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
        WHERE kind = 'value' AND attrelid = relid AND attnum = object::int
        UNION ALL
        SELECT format('column "%s"', attname), v.* FROM pg_attribute, LATERAL (
            SELECT format('num_nulls(%I) > 0', attname), 'is NOT NULL, but has nulls',
                   'Give those rows a value on the source, or drop the constraint.'
            WHERE kind = 'null'
            UNION ALL
            -- An array has its elements uncompressed.
            SELECT format('pg_column_size(ARRAY[%I]) > current_setting(''block_size'')::int - 32', attname),
                   'has a value that is too long for STORAGE PLAIN',
                   format('Run ALTER TABLE %s ALTER %I SET STORAGE MAIN on the source.', relid::regclass, attname)
            WHERE kind = 'plain'
            UNION ALL
            SELECT format('%I::oid IN (SELECT unnest(%L::oid[]))', attname, ARRAY(TABLE unmoved)),
                   'names a relation that the target will not have',
                   format('Run ALTER TABLE %s ALTER %I TYPE text on the source, or correct those values.',
                          relid::regclass, attname)
            WHERE kind = 'relation') v
        WHERE attrelid = relid AND attnum::int::oid = object
        UNION ALL
        SELECT 'the text', format('length(convert_to(ROW(%s)::text, %L)) < 0', string_agg(quote_ident(attname), ', '),
                                  (SELECT encoding FROM target)), NULL,
               'Correct those values on the source, or drop the target database and let migrate create it.'
        FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
        WHERE kind = 'text' AND attrelid = relid AND attnum > 0 AND attlen < 0
          AND t.oid NOT IN ('bytea'::regtype, 'numeric'::regtype)
        HAVING count(*) > 0) t (what, condition, contradiction, hint)
    WHERE has_data AND relkind IN ('r', 'm') AND relispopulated
      AND relid NOT IN (SELECT prrelid FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid
                        WHERE pubname = :'publication')
      AND (:'names' IS NULL OR contradiction IS NULL OR (label, what) IN (
          SELECT * FROM json_to_recordset(:'names') n (label text, what text)))
      -- The target may have another version of an extension's function.  The rehearsal looks at that.
      AND (whole OR NOT EXISTS (
          SELECT FROM regexp_matches(tree, 'funcid (\d+)', 'g') m
          JOIN pg_proc o ON o.oid = m[1]::oid AND o.oid >= 16384 AND prolang >= 14 AND NOT :is_own))
      -- Reading a constant of such a type could run a domain's constraint under our role.
      AND NOT EXISTS (SELECT FROM regexp_matches(tree, ':consttype (\d+)', 'g') m
                      JOIN pg_type y ON y.oid = m[1]::oid AND y.oid >= 16384
                      WHERE typtype NOT IN ('b', 'e') OR typelem <> 0))
-- Of a table's partitions, the largest is sample enough.
SELECT DISTINCT ON (sampled, kind, alike, recollate)
       what, label, contradiction, kind NOT IN ('null', 'plain', 'relation') AS is_computed,
       relowner::regrole AS owner, whole AND percent < 100 AS is_long,
       concat(hint, CASE WHEN recollate THEN '  Or give the target database the source''s locale.' END) AS hint,
       CASE WHEN recollate THEN (SELECT create_collation FROM target) ELSE '' END AS setup,
       -- Printing a partition's constraint runs the functions in the key, so the owner must do it.
       CASE kind WHEN 'partition' THEN format('LANGUAGE plpgsql AS %L', format(
           'DECLARE misplaced boolean; BEGIN EXECUTE format(%L, coalesce(pg_get_partition_constraintdef(%s), %L))'
           ' INTO misplaced; RETURN misplaced; END',
           'SELECT EXISTS (SELECT FROM pg_temp.syncpool_trial WHERE NOT (%s))', relid, 'true'))
       ELSE 'LANGUAGE sql AS ''SELECT EXISTS (TABLE pg_temp.syncpool_trial)''' END AS body,
       format('SELECT %s FROM %s WHERE %s', CASE kind WHEN 'partition' THEN '*' END, CASE WHEN NOT recollate THEN scan ELSE (
           SELECT format('(SELECT %s FROM %s) %I', string_agg(format(
               CASE attcollation WHEN 100 THEN '%I COLLATE pg_temp.syncpool_trial' ELSE '%I' END, attname),
               ', ' ORDER BY attnum), scan, relname)
           FROM pg_attribute WHERE attrelid = relid AND attnum > 0 AND NOT attisdropped) END, condition) AS query
FROM trials, least(100, 100.0 * 2 * 1024 * 1024 / (bytes + 1)) percent,
     format('ONLY %s TABLESAMPLE SYSTEM (%s)', name, CASE WHEN whole THEN 100 ELSE percent END) scan,
     coalesce(CASE WHEN NOT whole THEN pg_partition_root(relid) END, relid) sampled,
     coalesce(CASE WHEN kind = 'entries' THEN regexp_replace(tree, ':location \S+', '', 'g') END, condition) alike
ORDER BY sampled, kind, alike, recollate, bytes DESC;
