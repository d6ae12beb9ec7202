-- The rows of parkable.sql that park.c has noted.  They hold SQL, so a lesser role's do not count.
\ir ../setup.psql
SELECT * FROM json_to_recordset((
    SELECT obj_description(oid, 'pg_namespace') FROM pg_namespace
    WHERE nspname = 'syncpool_migration' AND pg_has_role(nspowner, current_user, 'MEMBER'))::json)
    p (key text, anchor text, for_copy bool, depth int, park text, put_back text);
