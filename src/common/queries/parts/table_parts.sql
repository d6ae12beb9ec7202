-- The parts of tables and domains that a dump has within their definitions, but for columns:
-- each one's "key", the "anchor" that it belongs to, and the statement that adds it.  The
-- anchors are rows too, without a statement.  A parent has a lesser "depth" than its children.
-- A CHECK whose verdict may vary is added parked; see program/park_checks.sql.
(WITH owners (relid, typid, name, owner) AS (
     SELECT oid, 0::oid, 'TABLE ' || name, relowner FROM :relations r
     WHERE relkind IN ('r', 'p') AND NOT in_extension
     UNION ALL
     SELECT 0, t.oid, format('DOMAIN "%s"."%s"', replace(nspname, '"', '""'),
                             replace(typname, '"', '""')), typowner
     FROM pg_type t JOIN :schemas n ON n.oid = typnamespace WHERE typtype = 'd')
 SELECT name || key AS key, name || anchor AS anchor, pg_get_userbyid(owner) AS owner, depth,
        'ALTER ' || CASE WHEN is_own THEN overlay(name PLACING ' ONLY ' FROM 6 FOR 1) ELSE name END
        || action AS statement
 FROM owners, LATERAL (
     SELECT '', NULL, 0, false, NULL
     UNION ALL
     SELECT ' CHECK ' || conname, '', coninhcount, false,
            CASE WHEN convalidated AND conislocal THEN
                format(' ADD CONSTRAINT "%s" %s', replace(conname, '"', '""'), overlay(
                    pg_get_constraintdef(c.oid) PLACING CASE WHEN c.oid IN (SELECT oid FROM :checks k WHERE may_vary)
                    THEN 'CHECK (text ''parked by pg_syncpool'' IS NOT NULL OR ' ELSE 'CHECK (' END FROM 1 FOR 7)) END
     FROM pg_constraint c WHERE conrelid = relid AND contypid = typid AND contype = 'c'
     UNION ALL
     SELECT quoted || part, quoted, attinhcount, part = ' DEFAULT', ' ALTER' || quoted || action
     FROM pg_attribute LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum),
          concat(' "', replace(attname, '"', '""'), '"') quoted,
          LATERAL (SELECT '', NULL
                   UNION ALL SELECT ' NOT NULL', ' SET NOT NULL' WHERE attnotnull
                   UNION ALL SELECT ' DEFAULT', ' SET DEFAULT ' || pg_get_expr(adbin, adrelid)
                             WHERE atthasdef) p (part, action)
     WHERE attrelid = relid AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
       AND attidentity = ''
 ) p (key, anchor, depth, is_own, action))
