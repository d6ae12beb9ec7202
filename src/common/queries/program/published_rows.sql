-- The tables of our publication, each also as a row of its name and a state.
\ir ../setup.psql
\if :{?state} \else \set state r \endif
SELECT name, format('(%L, %L)', name, :'state') AS row
FROM pg_publication_rel JOIN pg_class c ON c.oid = prrelid JOIN pg_namespace n ON n.oid = relnamespace,
     concat('"', replace(nspname, '"', '""'), '"."', replace(relname, '"', '""'), '"') name
WHERE prpubid = (SELECT oid FROM pg_publication WHERE pubname = :'publication');
