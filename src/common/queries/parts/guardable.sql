-- The tables that we may put a guard on, and how it is enabled if they have one.  A write through
-- a parent fires only the parent's.  Without a guard, any row "is_stray", unless the table is on a
-- target that follows: the pool fills such a table, and the extension notes who else writes.
-- A table that "adopts" one with a guard has rows that may have been written through it.
(SELECT r.oid, name, label,
        NOT in_extension AND (:is_source OR NOT EXISTS (
            SELECT FROM pg_subscription WHERE subname = :'subscription' AND subdbid = :this_database)) AS is_stray,
        relhassubclass AND EXISTS (SELECT FROM pg_inherits JOIN pg_trigger ON tgrelid = inhrelid
                                   WHERE inhparent = r.oid AND tgname = 'syncpool_fence') AS adopts,
        (SELECT tgenabled FROM pg_trigger WHERE tgrelid = r.oid AND tgname = 'syncpool_fence') AS guard
 FROM :relations r WHERE relkind IN ('r', 'p') AND (has_data OR relhassubclass AND NOT in_extension)
   AND pg_has_role(relowner, 'USAGE'))
