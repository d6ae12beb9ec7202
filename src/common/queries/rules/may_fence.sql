-- What our role needs to stop the application's writes, if it is no superuser.  An idle
-- session of a role that is left out is the provider's, and not the application's.
\ir ../setup.psql
\ir variables.psql
SELECT DISTINCT problem, hint FROM (
    SELECT format('role %I cannot stop writes on the %s, as it does not own the database',
                  current_user, :'label'),
           format('Run ALTER DATABASE %1$I OWNER TO %2$I there, or GRANT %3$s TO %2$I.', datname,
                  current_user, datdba::regrole)
    FROM pg_database WHERE datname = current_database() AND NOT pg_has_role(datdba, 'USAGE')
  UNION ALL
    SELECT format('on this minor release, stopping writes on the %s would lock role %I out too',
                  :'label', current_user),
           'Install the latest minor release, or use a superuser.'
    WHERE NOT :wal_senders_unlimited
  UNION ALL
    SELECT format('role %I cannot end the session of superuser %I on the %s (process %s)',
                  current_user, rolname, :'label', pid),
           format('Close that session before the switchover.  If the role is your provider''s, '
                  'run migrate with --exclude-role=%I.', rolname)
    FROM :other_sessions s WHERE rolsuper AND usesysid IN (SELECT oid FROM :roles r)
  UNION ALL
    SELECT format('role %I cannot end the sessions of role %I on the %s', current_user, rolname,
                  :'label'),
           format('Run GRANT pg_signal_backend TO %I there.', current_user)
    FROM :other_sessions s
    WHERE NOT rolsuper AND NOT pg_has_role(usesysid, 'USAGE')
      AND NOT pg_has_role('pg_signal_backend', 'USAGE')
) f (problem, hint)
WHERE current_setting('is_superuser') = 'off';
