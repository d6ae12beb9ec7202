-- Whether the database can stand in for a new one, and how many locks a rehearsal can take.
\ir ../setup.psql
SELECT NOT EXISTS (SELECT FROM pg_depend WHERE objid >= 16384) AS is_empty, room FROM :lock_room l;
