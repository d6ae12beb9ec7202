-- What the publisher has of the publications, an array of names.
\ir ../setup.psql
\if :{?publications} \else \set publications '{' :publication '}' \endif
SELECT name, oid IS NOT NULL AS exists, puballtables IS TRUE AS all_tables
FROM unnest(:'publications'::text[]) name LEFT JOIN pg_publication ON pubname::text = name;
