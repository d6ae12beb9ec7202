-- The user mappings, as the description of a dump's entry begins.  Such an entry has no OID.
\ir ../setup.psql
SELECT translate(format('USER MAPPING - USER MAPPING %s SERVER %s ', usename, srvname),
                 chr(10) || chr(13), '  ') AS description
FROM pg_user_mappings;
