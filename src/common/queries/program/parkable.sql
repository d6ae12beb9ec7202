-- The objects that a server may have to do without while it follows another, and
-- the statements that park each and put it back; see park.c.  "park" is null for
-- one that needs none.  An object can be put back where its "anchor" is a key.
--
-- A child's own constraint can be dropped only after the parent's of the same
-- name, and has to come back before it; hence the depth.
\ir ../setup.psql
\if :{?not_null} \else \set not_null true \endif
\if :{?anchors} \else \set anchors true \endif
WITH modes (code, words, parked) AS (
    VALUES ('A', 'ENABLE ALWAYS', 'ENABLE'), ('R', 'ENABLE REPLICA', 'DISABLE'),
           ('O', 'ENABLE', NULL)),
owners (relid, typid, name, label) AS (
    SELECT oid, 0::oid, 'TABLE ' || name, oid::regclass::text
    FROM :relations r WHERE relkind IN ('r', 'p')
    UNION ALL
    SELECT 0, t.oid, format('DOMAIN "%s"."%s"', replace(nspname, '"', '""'), replace(typname, '"', '""')),
           t.oid::regtype::text
    FROM pg_type t JOIN :schemas n ON n.oid = typnamespace WHERE typtype = 'd')
SELECT key COLLATE "C", anchor, kind, object, for_copy, depth, park, put_back FROM (
    SELECT name, NULL, NULL, NULL, false, 0, NULL, NULL FROM owners
  UNION ALL
    SELECT name || quoted, name, CASE WHEN relid <> 0 THEN 'constraint' ELSE 'type' END,
           CASE WHEN relid <> 0 THEN format('%I on %s', conname, label) ELSE label END, relid <> 0,
           CASE WHEN coninhcount = 0 THEN 0 ELSE (
               WITH RECURSIVE up (parent) AS (
                   SELECT conrelid UNION SELECT inhparent FROM up JOIN pg_inherits ON inhrelid = parent)
               SELECT count(*) FROM up) END,
           CASE WHEN NOT convalidated AND conislocal THEN
               format('ALTER %s DROP CONSTRAINT %s', name, quoted) END,
           CASE WHEN NOT convalidated AND conislocal THEN
               format('ALTER %s ADD CONSTRAINT %s %s; COMMENT ON CONSTRAINT %2$s ON %4$s IS %5$L%6$s',
                      name, quoted, pg_get_constraintdef(c.oid), regexp_replace(name, '^TABLE ', ''),
                      obj_description(c.oid, 'pg_constraint'), (
                          -- The copy that a child inherits may be valid.  Validating it would read the rows.
                          WITH RECURSIVE down (child) AS (
                              SELECT c.conrelid UNION SELECT inhrelid FROM down JOIN pg_inherits ON inhparent = child)
                          SELECT string_agg(format('; UPDATE pg_constraint SET convalidated = true WHERE conname = %L'
                                                   ' AND conrelid = to_regclass(%L)', c.conname, child::regclass), '')
                          FROM down JOIN pg_constraint i ON (i.conrelid, i.conname) = (child, c.conname)
                          WHERE i.convalidated AND i.coninhcount > 0 AND :not_null)) END
    FROM pg_constraint c JOIN owners ON (relid, typid) = (conrelid, contypid),
         concat('"', replace(conname, '"', '""'), '"') quoted
    WHERE contype IN ('c', 'n')
  UNION ALL
    -- SET NOT NULL would test the rows.  From 17 on the flag goes with a constraint, which stays.
    -- The stream tests only a null within a value, such as a gap in an array.
    SELECT name || suffix, name || ' may be NOT NULL', 'type', label,
           NOT (typnotnull AND EXISTS (
               SELECT FROM pg_depend d LEFT JOIN pg_class c ON (classid, objid) = (c.tableoid, c.oid)
               WHERE refclassid = t.tableoid AND refobjid IN (t.oid, typarray) AND deptype = 'n'
                 AND (refobjid = typarray OR relkind = 'c' OR classid = t.tableoid))), 0,
           CASE suffix WHEN ' NOT NULL' THEN format(statement, 'false', name_as_type) END,
           format(statement, 'true', name_as_type)
    FROM owners JOIN pg_type t ON t.oid = typid, substr(name, 8) name_as_type,
         concat('UPDATE pg_type SET typnotnull = %s WHERE oid = %L::regtype') statement,
         LATERAL (SELECT ' NOT NULL' WHERE typnotnull
                  UNION ALL
                  SELECT ' may be NOT NULL' WHERE NOT :since_17 OR EXISTS (
                      SELECT FROM pg_constraint WHERE contypid = typid AND contype = 'n')) s (suffix)
    WHERE :not_null
  UNION ALL
    SELECT concat(name, ' TRIGGER ', quoted, suffix), concat(name, ' TRIGGER ', quoted), 'trigger',
           format('%I on %s', tgname, label), false, 0,
           CASE WHEN suffix <> '' THEN format('ALTER TABLE ONLY %s %s TRIGGER %s', substr(name, 7), parked, quoted) END,
           format('ALTER TABLE ONLY %s %s TRIGGER %s', substr(name, 7), words, quoted)
    FROM pg_trigger JOIN owners ON relid = tgrelid LEFT JOIN modes ON code = tgenabled::text,
         concat('"', replace(tgname, '"', '""'), '"') quoted,
         LATERAL (SELECT '' UNION ALL SELECT code WHERE parked IS NOT NULL) s (suffix)
    WHERE tgname !~ '^(syncpool|RI_ConstraintTrigger)_'
  UNION ALL
    SELECT concat(quoted, suffix), quoted, 'event trigger', quote_ident(evtname), false, 0,
           CASE WHEN suffix <> '' THEN format('ALTER EVENT TRIGGER %s %s', quoted,
                                              CASE evtevent WHEN 'login' THEN 'DISABLE' ELSE parked END) END,
           format('ALTER EVENT TRIGGER %s %s', quoted, words)
    FROM pg_event_trigger LEFT JOIN modes ON code = evtenabled::text,
         concat('"', replace(evtname, '"', '""'), '"') quoted,
         LATERAL (SELECT '' UNION ALL SELECT code WHERE parked IS NOT NULL
                  OR evtevent = 'login' AND code IS NOT NULL) s (suffix)
    WHERE evtname !~ '^syncpool_' AND pg_has_role(evtowner, 'USAGE')
  UNION ALL
    -- Revoking a privilege on a table takes it from the columns too.
    SELECT concat('TABLE ', name, ' ', restriction), 'TABLE ' || name, kind, r.oid::regclass::text, false, 0,
           CASE WHEN :since_16 THEN lift ELSE 'SELECT' END, impose
    FROM :relations r, concat('"', replace(pg_get_userbyid(relowner), '"', '""'), '"') owner, LATERAL (
        SELECT 'FORCE', 'row security', format('ALTER TABLE ONLY %s NO FORCE ROW LEVEL SECURITY', name),
               format('ALTER TABLE ONLY %s FORCE ROW LEVEL SECURITY', name)
        WHERE relforcerowsecurity
        UNION ALL
        SELECT privilege, 'privileges', format('GRANT %s ON %s TO %s', privilege, name, owner),
               concat(format('REVOKE %s ON %s FROM %s', privilege, name, owner), (
                   SELECT string_agg(format('; GRANT %s ("%s") ON %s TO %s', privilege,
                                            replace(attname, '"', '""'), name, owner), '')
                   FROM pg_attribute, aclexplode(attacl)
                   WHERE attrelid = r.oid AND NOT attisdropped AND (grantee, privilege_type) = (relowner, privilege)))
        FROM unnest('{SELECT,INSERT,UPDATE,DELETE}'::text[]) privilege
        WHERE relacl IS NOT NULL AND NOT has_table_privilege(relowner, r.oid, privilege))
        x (restriction, kind, lift, impose)
    WHERE relkind IN ('r', 'p') AND relpersistence = 'p' AND (relforcerowsecurity OR relacl IS NOT NULL)
) o (key, anchor, kind, object, for_copy, depth, park, put_back)
WHERE :anchors OR park IS NOT NULL
ORDER BY 1;
