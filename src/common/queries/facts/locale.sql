-- How the database stores and orders text.
\ir ../setup.psql
SELECT * FROM :default_order o;
