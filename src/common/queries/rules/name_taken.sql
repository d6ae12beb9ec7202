-- Before the first run, the names that we are going to use must be free.
\ir ../setup.psql
\ir variables.psql
WITH migrations AS (
    SELECT pubname FROM pg_publication
    WHERE starts_with(obj_description(oid, 'pg_publication'), '{"note": "Made by pg_syncpool'))
SELECT problem, hint FROM (
    SELECT format('the %s has a %s named "%s" already', :'label', kind, name),
           'Choose another name with --name.'
    FROM (SELECT 'publication', pubname FROM pg_publication WHERE pubname = :'publication'
          UNION ALL
          SELECT 'replication slot', slot_name FROM pg_replication_slots
          WHERE slot_name = :'publication'
          UNION ALL
          SELECT 'subscription', subname FROM pg_subscription
          WHERE subname = :'subscription' AND subdbid = :this_database) taken (kind, name)
  UNION ALL
    SELECT format('the %s is part of another migration, with publication "%s"', :'label', pubname),
           'To go on with that one, give its name with --name.'
    FROM migrations
) f (problem, hint)
WHERE NOT :missing AND :'publication' NOT IN (TABLE migrations);
