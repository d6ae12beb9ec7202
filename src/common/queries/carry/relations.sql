-- What carry.c copies: these tables, and all sequences and materialized views.  A row of kind L
-- stands for the large objects.
--
--   cached     another session may hold values of the sequence
--   counter    differs after any write, if the server is "counting"
--   counts     see parts/write_counting.sql
--   counting   besides, no session that has been busy "since" is left
--   refreshed  differs after any refresh of a materialized view
--   columns    those that are written; "copied" reads them exactly
--   layout     their numbers and names
--   printed    all that are stored; "exact" reads them exactly
--   owner      if its code must not run as we do
--   plain      planning a query of it runs no code
--   parks      a constraint or trigger is in the way of a copy; see park.c
\ir ../setup.psql
\if :{?tables} \else \set tables [] \endif
\if :{?tables_only} \else \set tables_only false \endif
\if :{?since} \else \set since infinity \endif
\if :{?spare_pid} \else \set spare_pid 0 \endif

-- A session reports its counts before it is gone, so this comes first.
SELECT set_config('syncpool_migration.quiet', (
        NOT EXISTS (SELECT FROM :other_sessions s
                    WHERE pid <> :'spare_pid' AND (backend_type ~* 'launcher|scheduler|^logical replication') IS NOT TRUE
                      AND (state = 'idle' AND state_change < :'since') IS NOT TRUE))::text, false);
WITH server AS MATERIALIZED (
    SELECT counts, epoch, counts AND current_setting('syncpool_migration.quiet')::bool AS counting, now()
    FROM :write_counting w),

-- Any refresh updates a materialized view's row here.  A table that had no guard may have got one.
counters AS NOT MATERIALIZED (
    SELECT oid, concat_ws(' ', relfilenode, pg_stat_get_tuples_inserted(oid), pg_stat_get_tuples_updated(oid),
                          pg_stat_get_tuples_deleted(oid), (SELECT epoch FROM server),
                          CASE relkind WHEN 'm' THEN xmin END,
                          (SELECT xmin FROM pg_trigger WHERE (tgrelid, tgname) = (c.oid, 'syncpool_fence'))) AS counter
    FROM pg_class c),
chosen AS MATERIALIZED (
    SELECT * FROM :relations r
    WHERE (relkind IN ('S', 'm') AND NOT :tables_only
           OR relkind IN ('r', 'p') AND name IN (SELECT json_array_elements_text(:'tables')))
      AND (has_data

           -- A wildcard takes only a sequence that goes with rows which are left out.
           OR relkind = 'S' AND NOT in_extension
              AND NOT EXISTS (SELECT FROM :exclusions x
                              WHERE kind = 'table-data' AND r.nspname ~ x.schema AND r.relname ~ x.name
                                AND pattern !~ '[*?]')
              AND (SELECT bool_or(has_data) FROM :relations t WHERE t.oid = ANY (ARRAY(
                       SELECT refobjid FROM pg_depend WHERE (classid, objid, refclassid) = (1259, r.oid, 1259)
                       UNION ALL
                       SELECT adrelid FROM pg_depend JOIN pg_attrdef a ON (a.tableoid, a.oid) = (classid, objid)
                       WHERE (refclassid, refobjid) = (1259, r.oid)))) IS NOT FALSE))
SELECT name, label, c.oid, relkind::text AS kind, relispopulated AS populated,
       relkind = 'S' AND c.oid IN (SELECT seqrelid FROM pg_sequence WHERE seqcache > 1)
           AND pg_has_role(relowner, 'USAGE')
           AND EXISTS (SELECT FROM :other_sessions s WHERE backend_type !~ '^syncpool |^logical replication'
                                                     OR backend_type IS NULL) AS cached,
       d.*, server.*
FROM server, chosen c LEFT JOIN LATERAL (
    SELECT (SELECT counter FROM counters WHERE oid = c.oid AND relkind <> 'p') AS counter,
           coalesce(condition, '') AS condition,
           CASE relkind WHEN 'm' THEN (SELECT xmin FROM pg_class WHERE oid = c.oid) END AS refreshed, lists.*,
           CASE WHEN NOT pg_has_role(relowner, current_user, 'MEMBER')
                 AND (current_setting('is_superuser')::bool
                      OR pg_has_role(relowner, CASE WHEN :since_16 THEN 'SET' ELSE 'MEMBER' END)
                         AND has_database_privilege(relowner, :this_database, 'TEMP')
                         AND has_database_privilege(:this_database, 'TEMP'))
                THEN relowner::regrole END AS owner,
           relkind <> 'p' AND NOT relrowsecurity
               AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND coalesce(indexprs, indpred) IS NOT NULL)
               AND NOT EXISTS (SELECT FROM pg_statistic_ext WHERE stxrelid = c.oid) AS plain,
           c.oid IN (SELECT confrelid FROM pg_constraint) AS referenced,
           c.oid IN (SELECT conrelid FROM pg_constraint WHERE contype IN ('c', 'n') AND NOT convalidated
                     UNION ALL SELECT tgrelid FROM pg_trigger WHERE tgenabled IN ('A', 'R') AND tgname !~ '^syncpool_')
               OR EXISTS (SELECT FROM pg_constraint WHERE conrelid = 0 AND NOT convalidated)
               OR EXISTS (SELECT FROM pg_type WHERE typnotnull)
                  AND EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND atttypid >= 16384) AS parks,
           rules.*
    FROM (SELECT coalesce(string_agg(format('ALTER TABLE %s DISABLE RULE %I;', name, rulename), ''), ''),
                 coalesce(string_agg(format('ALTER TABLE %s ENABLE %s RULE %I;', name,
                                            CASE ev_enabled WHEN 'A' THEN 'ALWAYS' ELSE 'REPLICA' END, rulename), ''), '')
          FROM pg_rewrite WHERE ev_class = c.oid AND ev_enabled IN ('A', 'R')) rules (rules_off, rules_on),
         (SELECT coalesce(string_agg(quoted, ', ' ORDER BY attnum) FILTER (WHERE attgenerated = ''), ''),
                 coalesce(string_agg(value, ', ' ORDER BY attnum) FILTER (WHERE attgenerated = ''), ''),
                 coalesce(string_agg(value, ', ' ORDER BY attnum), ''),
                 coalesce(string_agg(quoted, ', ' ORDER BY attnum), ''),
                 coalesce(string_agg(attnum || quoted, '' ORDER BY attnum), '')
          FROM pg_attribute a, concat('"', replace(attname, '"', '""'), '"') quoted,
               concat(quoted, (SELECT '::text' || path FROM :xml_path x (path) WHERE path IN ('', '[]'))) value
          WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND attgenerated <> 'v')
             lists (columns, copied, exact, printed, layout)
    WHERE relkind <> 'S' OFFSET 0) d ON true
UNION ALL
SELECT '', '', 0, 'L', EXISTS (SELECT FROM pg_largeobject_metadata), false,
       concat((SELECT string_agg(counter, ' ' ORDER BY oid) FROM counters
               WHERE oid IN ('pg_largeobject'::regclass, 'pg_largeobject_metadata'::regclass)), ' ',
              (SELECT sum(hashtidextended(ctid, xmin::text::bigint)) FROM pg_description
               WHERE classoid = 'pg_largeobject'::regclass)),
       NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, server.*
FROM server
ORDER BY 1;
