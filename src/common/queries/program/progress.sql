-- How far the sync is.
\ir ../setup.psql
SELECT format('[%s] ', rpad(repeat('#', floor(coalesce(percent, 0) / 5)::int), 20, '.')) AS bar,
       concat_ws(', ', percent || '%', format('%s of %s tables ready', tables_ready - own, tables_total - own),
                 nullif(tables_failing, 0) || ' failing',
                 pg_size_pretty(bytes_copied) || ' of ' || pg_size_pretty(bytes_total),
                 pg_size_pretty(bytes_per_second) || '/s', date_trunc('second', eta) || ' left',
                 'waiting for ' || translate(waiting_for, chr(10), ' ')) AS line
FROM syncpool.progress,
     (SELECT count(*) FROM pg_subscription_rel WHERE srrelid = to_regclass('syncpool_migration.changes')) o (own)
WHERE subname = :'subscription';
