-- Only a superuser can park a CHECK constraint.  Otherwise the apply worker tests each row again,
-- and has neither the application's role nor its settings.
\ir ../setup.psql
SELECT format('check constraint "%s" of %s depends on the session, so the %s may reject what the %s has accepted',
              conname, CASE conrelid WHEN 0 THEN contypid::regtype::text ELSE conrelid::regclass::text END,
              :'label', :'other') AS problem,
       format('Connect to the %s as a superuser, drop the constraint on both servers, or do without --reverse.',
              :'label') AS hint
FROM :checks c
WHERE current_setting('is_superuser') = 'off' AND may_vary
  AND concat(pg_get_constraintdef(oid), (
          SELECT string_agg(prosrc, ' ') FROM pg_depend JOIN pg_proc p ON p.oid = refobjid
          WHERE classid = 'pg_constraint'::regclass AND objid = c.oid AND refclassid = p.tableoid))
      ~* '\m(current_(setting|user|role)|session_user)\M';
