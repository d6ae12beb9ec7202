-- Every object that is outside the scope or the migration's own, with all that belongs to it,
-- as (class, object).  As for pg_dump, a partition does not belong to its parent.
(WITH RECURSIVE left_out (class, object) AS (
     SELECT tableoid, oid FROM pg_namespace
     WHERE nspname !~ '^(pg_|information_schema$)' AND oid NOT IN (SELECT oid FROM :schemas s)
     UNION SELECT tableoid, oid FROM pg_extension WHERE oid NOT IN (SELECT oid FROM :extensions e)
     UNION SELECT 'pg_class'::regclass, oid FROM :excluded_tables x (oid)
     UNION SELECT tableoid, oid FROM pg_publication WHERE pubname = :'publication'
     UNION SELECT tableoid, oid FROM pg_event_trigger WHERE evtname ~ '^syncpool_'
     UNION SELECT tableoid, oid FROM pg_trigger WHERE tgname ~ '^syncpool_'
     UNION
     SELECT classid, objid FROM left_out, LATERAL (
         SELECT * FROM pg_depend WHERE refclassid = class AND refobjid = object OFFSET 0) d
     WHERE CASE WHEN class = 'pg_namespace'::regclass THEN true
                WHEN classid = 'pg_class'::regclass AND deptype = 'a' THEN
                    (SELECT relkind NOT IN ('r', 'p', 'f') FROM pg_class WHERE oid = objid)
                ELSE deptype <> 'n' END)
 TABLE left_out)
