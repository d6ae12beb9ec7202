-- Statements that complete an entry of the dump, by its catalog and OID.
\ir ../setup.psql

-- An enum's value hashes by its label's OID, and partitions may depend on that, now or after a
-- later change.  So the copy gets the same OIDs, as with pg_upgrade, unless one of them is taken;
-- rules/partitions.sql says whether that matters.
SELECT concat('pg_type'::regclass::oid, '/', enumtypid) COLLATE "C" AS entry,
       format('WITH removed AS (DELETE FROM pg_catalog.pg_enum WHERE enumtypid = %1$L::pg_catalog.regtype'
              ' AND NOT EXISTS (SELECT FROM pg_catalog.pg_enum'
              ' WHERE oid = ANY (%2$L) AND enumtypid <> %1$L::pg_catalog.regtype) RETURNING enumtypid)'
              ' INSERT INTO pg_catalog.pg_enum SELECT id, enumtypid, sortorder, label'
              ' FROM (SELECT DISTINCT enumtypid FROM removed) r, (VALUES %3$s) l (id, sortorder, label);',
              enumtypid::regtype, array_agg(oid),
              string_agg(format('(%L::pg_catalog.oid, %L::real, %L)', oid, enumsortorder, enumlabel), ', '))
           AS statements
FROM pg_enum GROUP BY enumtypid
UNION ALL
-- If schema "public" has been renamed, pg_dump creates it but takes initdb's privileges for granted.
SELECT concat(classoid, '/', objoid),
       format('GRANT %s ON SCHEMA "%s" TO PUBLIC;', string_agg(privilege_type, ', '), replace(nspname, '"', '""'))
FROM pg_init_privs JOIN :schemas s ON (classoid, objoid) = ('pg_namespace'::regclass, s.oid), aclexplode(initprivs)
WHERE privtype = 'i' AND grantee = 0 AND nspname <> 'public' GROUP BY classoid, objoid, nspname
ORDER BY 1;
