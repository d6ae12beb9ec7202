-- The sessions that a fence ends, and whether any is still starting: a process
-- holds that lock from before it reads the connection limit until it is listed.
--
-- A scheduler's launcher stays, since not every one is started again, and so does
-- the replication of the migration.  Their jobs are sessions of their own.  So does
-- a provider's superuser, if it is left out and we could not end it.
\ir ../setup.psql
\if :{?superusers_too} \else \set superusers_too true \endif
\if :{?spare_pid} \else \set spare_pid 0 \endif
SELECT (SELECT array_agg(virtualtransaction) FROM pg_locks
        WHERE locktype = 'object' AND classid = 'pg_database'::regclass AND objid = :this_database
          AND mode = 'RowExclusiveLock' AND pid IS NOT NULL) AS starting,
       (SELECT array_agg(pid) FROM :other_sessions s
        WHERE (:superusers_too OR NOT rolsuper) AND pid <> :'spare_pid'
          AND (usesysid IN (SELECT oid FROM :roles r) OR NOT rolsuper
               OR current_setting('is_superuser')::bool)
          AND (backend_type ~* 'launcher|scheduler') IS NOT TRUE
          AND (backend_type = 'client backend' OR pid NOT IN
               (SELECT pid FROM pg_stat_subscription
                WHERE subname = :'subscription' AND pid IS NOT NULL)) IS NOT FALSE) AS pids;
