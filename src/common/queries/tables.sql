-- The tables whose rows have to move, with what decides whether their changes can be replicated.
\ir setup.psql
WITH RECURSIVE tables AS MATERIALIZED (
    SELECT oid, name, label, nspname, relname, relpersistence, relreplident, condition, attnums, is_identity
    FROM :relations c LEFT JOIN LATERAL :key k ON true WHERE relkind = 'r' AND has_data),

-- The types that the columns of tables without a key are made of.
parts (relid, attnum, type) AS (
    SELECT oid, attnum, atttypid
    FROM tables, LATERAL (SELECT attnum, atttypid FROM pg_attribute
                          WHERE attrelid = oid AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
                          OFFSET 0) a
    WHERE attnums IS NULL
    UNION
    SELECT relid, parts.attnum, part
    FROM parts, LATERAL (SELECT * FROM pg_type WHERE oid = type AND (typtype <> 'b' OR typelem <> 0) OFFSET 0) t,
         LATERAL (SELECT typbasetype WHERE typtype = 'd'
                  UNION ALL SELECT typelem WHERE typelem <> 0 AND typlen = -1
                  UNION ALL SELECT atttypid FROM pg_attribute a
                            WHERE attrelid = typrelid AND a.attnum > 0 AND NOT attisdropped) p (part)),
without_equality AS MATERIALIZED (
    SELECT oid FROM pg_type WHERE typtype = 'b' AND (typelem = 0 OR typlen <> -1)
    EXCEPT
    SELECT unnest(opcintype || ARRAY(SELECT castsource FROM pg_cast
                                     WHERE casttarget = opcintype AND castmethod = 'b' AND castcontext = 'i'))
    FROM pg_opclass JOIN pg_am m ON m.oid = opcmethod WHERE opcdefault AND amname IN ('btree', 'hash')),
incomparable AS MATERIALIZED (
    SELECT relid, a.*
    FROM (SELECT relid, min(attnum) FROM parts WHERE (type IN (TABLE without_equality)) IS TRUE GROUP BY 1) p,
         LATERAL (SELECT attname AS incomparable_column, format_type(atttypid, NULL) AS incomparable_type
                  FROM pg_attribute WHERE attrelid = relid AND attnum = min OFFSET 0) a)

-- A full join is never a nested loop.
SELECT oid, name, label, nspname, relname, relreplident, condition, relpersistence = 'u' AS unlogged,
       is_identity IS TRUE AS key_is_identity,
       generated_column, in_key IS TRUE AS generated_in_key,
       incomparable_column, incomparable_type,
       oid IN (SELECT prrelid FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid
               WHERE pubname = :'publication') AS published
FROM tables FULL JOIN incomparable i ON relid = oid
LEFT JOIN LATERAL (SELECT attname, a.attnum = ANY (attnums) FROM pg_attribute a
                   WHERE attrelid = oid AND a.attnum > 0 AND attgenerated <> '' AND NOT attisdropped
                   ORDER BY 2 DESC, a.attnum LIMIT 1) g (generated_column, in_key) ON true
ORDER BY name;
