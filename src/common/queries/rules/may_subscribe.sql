-- What our role needs on the receiver of the way back, if it is no superuser.
\ir ../setup.psql
SELECT problem, hint FROM (
\if :since_16
    SELECT format('--reverse needs GRANT %s TO %I on the %s', what, current_user, :'label'),
           'Run that there.'
    FROM (VALUES ('pg_create_subscription', pg_has_role('pg_create_subscription', 'USAGE')),
                 ('SET ON PARAMETER session_replication_role',
                  has_parameter_privilege('session_replication_role', 'SET'))) n (what, granted)
    WHERE NOT granted
\else
    SELECT format('--reverse needs a superuser on the %s: before PostgreSQL 16 no other role can '
                  'create a subscription', :'label'),
           'Connect as one, or do without --reverse.'
\endif
  UNION ALL
    SELECT format('--reverse could not write to table "%s", which forces row-level security', label),
           'Connect as a superuser, or do without --reverse.'
    FROM :relations c JOIN pg_roles r ON r.oid = relowner AND NOT rolbypassrls
    WHERE relrowsecurity AND relforcerowsecurity AND has_data
) f (problem, hint)
WHERE current_setting('is_superuser') = 'off';
