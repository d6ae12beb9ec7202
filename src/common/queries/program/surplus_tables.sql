-- The tables of our publication; with "keep_some", but for as many as one transaction can drop from it.
\ir ../setup.psql
\if :{?keep_some} \else \set keep_some true \endif
SELECT prrelid::regclass AS name,
       format('ALTER PUBLICATION %I DROP TABLE ONLY %s', pubname, prrelid::regclass) AS statement
FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid
WHERE pubname = :'publication'
OFFSET (SELECT greatest(room / 2, 0) FROM :lock_room l WHERE :keep_some);
