-- What this server has noted as it parked.
\ir ../setup.psql
SELECT * FROM :parked p;
