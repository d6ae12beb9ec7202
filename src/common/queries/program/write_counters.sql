-- Differs after a write to what has no guard, by a session that has since ended:
-- large objects, materialized views, and tables that are not ours to put one on.
\ir ../setup.psql
SELECT concat(sum(pg_stat_get_tuples_inserted(oid) + pg_stat_get_tuples_updated(oid)
                  + pg_stat_get_tuples_deleted(oid)), ' ', sum(relfilenode::bigint), ' ',
              EXISTS (SELECT FROM pg_largeobject_metadata)) AS counters,
       current_setting('track_counts')::bool AS counting,
       count(*) > 2 OR EXISTS (SELECT FROM pg_largeobject_metadata) AS needed
FROM (SELECT oid, relfilenode FROM pg_class
      WHERE oid IN ('pg_largeobject'::regclass, 'pg_largeobject_metadata'::regclass)
      UNION ALL
      SELECT oid, relfilenode FROM :relations r
      WHERE has_data AND (relkind = 'm' OR relkind = 'r' AND NOT pg_has_role(relowner, 'USAGE'))) c;
