-- The tables whose guard is missing or switched off.  If "noting", those that writes.sql has so
-- far counted as written for that reason are noted as such.
\ir ../setup.psql
\if :{?noting} \else \set noting false \endif
\if :{?is_source} \else \set is_source true \endif
SELECT name, label,
       concat(CASE WHEN guard IS NULL THEN
                  format('CREATE TRIGGER syncpool_fence BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE ON %s '
                         'EXECUTE FUNCTION syncpool_migration.guard(); ', name) END,
              format('ALTER TABLE ONLY %s ENABLE ALWAYS TRIGGER syncpool_fence', name),
              CASE WHEN :noting THEN
                  format('; SELECT syncpool_migration.note_write(%s) WHERE %L OR %L AND pg_relation_size(%1$s) > 0',
                         oid, guard IS NOT NULL OR is_stray AND adopts, is_stray) END) AS sql
FROM :guardable g WHERE guard IS DISTINCT FROM 'A';
