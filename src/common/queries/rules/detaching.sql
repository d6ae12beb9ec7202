-- A partition whose detaching was interrupted is neither in its parent nor out of it.
\ir ../setup.psql
SELECT format('partition "%s" on the %s is half detached', label, :'label') AS problem,
       format('Run ALTER TABLE %s DETACH PARTITION %s FINALIZE there.', inhparent::regclass, inhrelid::regclass) AS hint
FROM (SELECT * FROM pg_inherits
\if :since_14
      WHERE inhdetachpending
\else
      WHERE false
\endif
      OFFSET 0) i, LATERAL (SELECT label FROM :relations r WHERE oid = inhrelid OFFSET 0) r;
