-- Statements of the kinds that migrate runs on the source, for a transaction that is rolled back.
\ir ../setup.psql
CREATE SCHEMA syncpool_trial;
CREATE TABLE syncpool_trial.t ();
ALTER TABLE syncpool_trial.t REPLICA IDENTITY FULL;
CREATE PUBLICATION syncpool_trial;
COMMENT ON PUBLICATION syncpool_trial IS 'trial';
ALTER PUBLICATION syncpool_trial ADD TABLE syncpool_trial.t;
