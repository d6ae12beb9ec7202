-- The timeline that this server is writing.
\ir ../setup.psql
SELECT :timeline AS timeline;
