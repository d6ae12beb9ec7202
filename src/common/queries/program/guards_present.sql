-- The tables that have a guard.
\ir ../setup.psql
SELECT tgrelid::regclass AS name, format('DROP TRIGGER syncpool_fence ON %s', tgrelid::regclass) AS sql
FROM pg_trigger WHERE tgname = 'syncpool_fence';
