-- What the receiving session needs in order to replace rows; see rows.c.
--
-- An index expression must be immutable, but such a function may call one that is not.
\ir ../setup.psql
SET search_path = pg_catalog, pg_temp;
CREATE FUNCTION pg_temp.syncpool_execute() RETURNS int LANGUAGE plpgsql AS $$
BEGIN
    SET search_path TO DEFAULT;
    EXECUTE pg_catalog.current_setting('syncpool_migration.statements');
    RETURN 0;
END $$;
CREATE FUNCTION pg_temp.syncpool_run(int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$
BEGIN
    RETURN pg_temp.syncpool_execute();
END $$;
GRANT EXECUTE ON FUNCTION pg_temp.syncpool_execute, pg_temp.syncpool_run TO PUBLIC;
CREATE TEMP TABLE syncpool_lines (number int, line text) USING heap;
