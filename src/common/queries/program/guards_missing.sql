-- The tables that have yet to get a guard.
\ir ../setup.psql
SELECT name,
       format('CREATE TRIGGER syncpool_fence BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE ON %s '
              'EXECUTE FUNCTION syncpool_migration.guard(); '
              'ALTER TABLE ONLY %1$s ENABLE ALWAYS TRIGGER syncpool_fence', name) AS sql
FROM :guardable g WHERE guard IS NULL;
