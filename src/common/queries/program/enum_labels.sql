-- If a table is partitioned by a hash of an enum, the statements that give each enum's labels the
-- OIDs that they have here.  Those of any other enum could be in the way.
\ir ../setup.psql
SELECT enumtypid::text COLLATE "C" AS type,
       format('DELETE FROM pg_catalog.pg_enum WHERE enumtypid = %1$L::pg_catalog.regtype;'
              ' INSERT INTO pg_catalog.pg_enum VALUES %2$s;', enumtypid::regtype,
              string_agg(format('(%s, %L::pg_catalog.regtype, %L, %L)', oid, enumtypid::regtype,
                                enumsortorder, enumlabel), ', ')) AS statements
FROM pg_enum
WHERE EXISTS (SELECT FROM :partition_keys k WHERE type IN (SELECT enumtypid FROM pg_enum))
GROUP BY enumtypid ORDER BY 1;
