-- How many tables a subscription would have.
\ir ../setup.psql
SELECT count(*) AS tables FROM :relations r
WHERE relkind = 'r' AND relpersistence = 'p' AND has_data AND NOT in_extension;
