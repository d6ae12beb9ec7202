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
) f (problem, hint)
WHERE current_setting('is_superuser') = 'off';
