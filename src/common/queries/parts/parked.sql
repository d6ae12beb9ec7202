-- The rows of program/parkable.sql that program/note_parked.sql has noted, with the present name
-- of each one's table or domain.  They hold SQL, so a lesser role's do not count.
(SELECT replace(key, name, present) AS key, replace(anchor, name, present) AS anchor, for_copy, depth, park,
        replace(put_back, name, present) AS put_back, relid, typid, present AS name
 FROM json_to_recordset((
     SELECT obj_description(oid, 'pg_namespace') FROM pg_namespace
     WHERE nspname = 'syncpool_migration' AND pg_has_role(nspowner, current_user, 'MEMBER'))::json)
     p (key text, anchor text, for_copy bool, depth int, park text, put_back text, relid oid, typid oid, name text),
 coalesce((SELECT format('"%s"."%s"', replace(nspname, '"', '""'), replace(object, '"', '""'))
           FROM (SELECT relnamespace, relname FROM pg_class WHERE oid = relid
                 UNION ALL SELECT typnamespace, typname FROM pg_type WHERE oid = typid) o (namespace, object)
           JOIN pg_namespace n ON n.oid = namespace), name) present)
