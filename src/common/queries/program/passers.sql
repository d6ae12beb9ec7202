-- Changes if a trigger or a subscription has come and gone, which could write past the guards.
\ir ../setup.psql
SELECT CASE WHEN counts THEN
           (SELECT concat(epoch, ' ', pg_stat_get_db_stat_reset_time(0), ' ',
                          sum(pg_stat_get_tuples_inserted(oid) + pg_stat_get_tuples_updated(oid)))
            FROM unnest('{pg_trigger,pg_subscription}'::regclass[]) oid)
       ELSE now()::text END AS version
FROM :write_counting w;
