-- Ends the capture, if it has begun.
\ir ../setup.psql
DROP EVENT TRIGGER IF EXISTS syncpool_start_1, syncpool_start_2, syncpool_rewrite, syncpool_drop,
    syncpool_end_1, syncpool_end_2;
