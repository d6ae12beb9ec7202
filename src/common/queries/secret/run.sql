-- Runs each statement of a temporary table, and lists those that have failed.
--
-- The context of a warning quotes what EXECUTE runs, but only names a function.  A superuser
-- keeps warnings out of the log anyway.
\ir ../setup.psql
DO $$
DECLARE
    item record;
BEGIN
    FOR item IN SELECT * FROM pg_temp.syncpool_statements ORDER BY number LOOP
        BEGIN
            IF current_setting('is_superuser')::bool THEN
                EXECUTE item.statement;
            ELSE
                EXECUTE format('CREATE FUNCTION pg_temp.syncpool_statement() RETURNS void'
                               || ' LANGUAGE sql AS %L', item.statement);
                EXECUTE 'SELECT pg_temp.syncpool_statement()';
                DROP FUNCTION pg_temp.syncpool_statement();
            END IF;
        EXCEPTION WHEN OTHERS THEN
            UPDATE pg_temp.syncpool_statements SET code = SQLSTATE, error = SQLERRM
            WHERE number = item.number;
        END;
    END LOOP;
END $$;
SELECT number, code, error FROM pg_temp.syncpool_statements WHERE error IS NOT NULL ORDER BY number;
