-- What only the extension can tell of a switchover.  The rules and the proof see to the rest.
\ir ../setup.psql
SELECT severity = 'error' AS is_error, concat(relid::text || ': ', problem) AS problem, hint,
       CASE code WHEN 'unwritable' THEN relid END AS unwritable
FROM syncpool.check_switchover(:'subscription', skip => '{
    disabled, not_ready, unsubscribed, unpublished, unlogged, large_objects, sequence, matview,
    schema, setting, publication, consumer, read_only, way_back, prepared, lag}')
WHERE (code = 'partial' AND relid = to_regclass('syncpool_migration.changes')) IS NOT TRUE;
