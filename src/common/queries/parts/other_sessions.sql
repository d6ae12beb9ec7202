-- The sessions that could write to this database.  WAL senders count unless they
-- stream, since they take SQL.  A background worker that is no session of a role,
-- such as autovacuum's, only maintains.  A session goes on after its role has been dropped.
(SELECT a.*, pg_get_userbyid(usesysid) AS rolname, r.rolsuper IS TRUE AS rolsuper
 FROM pg_stat_activity a LEFT JOIN pg_roles r ON r.oid = usesysid
 WHERE datname = current_database() AND pid <> pg_backend_pid() AND usesysid IS NOT NULL
   AND backend_type IS DISTINCT FROM 'autovacuum worker'
   AND pid NOT IN (SELECT pid FROM pg_replication_slots JOIN pg_stat_replication ON pid = active_pid
                   WHERE coalesce(state <> 'startup', NOT temporary)))
