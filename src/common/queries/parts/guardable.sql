-- The tables that we may put a guard on, and how it is enabled if they have one.  A write through
-- a parent fires only the parent's.
(SELECT r.oid, name, label, in_extension,
        (SELECT tgenabled FROM pg_trigger WHERE tgrelid = r.oid AND tgname = 'syncpool_fence') AS guard
 FROM :relations r WHERE relkind IN ('r', 'p') AND (has_data OR relhassubclass AND NOT in_extension)
   AND pg_has_role(relowner, 'USAGE'))
