-- The application's relations, without those that are left out: pg_class, and
--
--   name          always quoted, since the key words depend on the version
--   label         for messages
--   in_extension  an extension has created it
--   condition     for an extension's configuration table, the WHERE clause or ''
--   has_data      its contents move, as they would with pg_dump
(SELECT c.*, nspname,
        ('"' || replace(nspname, '"', '""') || '"."' || replace(relname, '"', '""') || '"')
            COLLATE "C" AS name,
        nspname || '.' || relname AS label,
        extension IS NOT NULL AS in_extension,
        condition,
        (extension IS NULL OR condition IS NOT NULL)
            AND NOT EXISTS (SELECT FROM :exclusions x
                            WHERE kind = 'table-data' AND nspname ~ x.schema AND relname ~ x.name)
            AS has_data
 FROM pg_class c
 JOIN :schemas n ON n.oid = relnamespace,
 LATERAL (SELECT (SELECT refobjid FROM pg_depend
                  WHERE classid = 'pg_class'::regclass AND objid = c.oid AND objsubid = 0
                    AND deptype = 'e') OFFSET 0) d (extension),
 LATERAL (SELECT (SELECT extcondition[array_position(extconfig, c.oid)] FROM pg_extension e
                  WHERE e.oid = extension) OFFSET 0) e (condition)
 WHERE c.oid >= 16384
   AND (extension IS NULL OR extension IN (SELECT oid FROM :extensions e))
   AND c.oid NOT IN (SELECT * FROM :excluded_tables x))
