-- Switches off, for this transaction, each setting under which the server would record a
-- statement, as far as our role may.  Lists those that remain and would record even a statement
-- of secret/run.sql.
\ir ../setup.psql
WITH settings (name, quiet, records) AS (VALUES
    ('log_statement', 'none', NULL), ('log_min_error_statement', 'panic', NULL),
    ('log_min_duration_statement', '-1', NULL), ('log_min_duration_sample', '-1', NULL),
    ('log_min_messages', 'panic', '^debug'), ('log_parser_stats', 'off', 'on'),
    ('debug_print_parse', 'off', NULL), ('debug_print_rewritten', 'off', NULL),
    ('debug_print_plan', 'off', NULL), ('track_activities', 'off', NULL),
    ('auto_explain.log_min_duration', '-1', NULL), ('pgaudit.log', 'none', '^(?!none$)'),
    ('pg_stat_statements.track_utility', 'off',
     CASE current_setting('pg_stat_statements.track', true) WHEN 'all' THEN 'on' END),
    ('pg_stat_monitor.pgsm_track_utility', 'off',
     CASE current_setting('pg_stat_monitor.pgsm_track', true) WHEN 'all' THEN 'on' END))
SELECT min(name) FILTER (WHERE NOT permitted AND setting ~ records) AS recording,
       count(CASE WHEN permitted THEN set_config(name, quiet, true) END) AS changed
FROM settings JOIN pg_settings USING (name),
     LATERAL (SELECT context = 'user' OR current_setting('is_superuser')::bool
\if :since_15
                     OR has_parameter_privilege(name, 'SET')
\endif
             ) p (permitted);
