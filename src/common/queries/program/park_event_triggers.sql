-- Parks the event triggers that this transaction has restored, before its next
-- statement can fire them.  They come back like those of parkable.sql.
\ir ../setup.psql
DO $$
DECLARE
    statement text;
BEGIN
    FOR statement IN
        SELECT format('ALTER EVENT TRIGGER %I %s', evtname,
                      CASE evtenabled WHEN 'A' THEN 'ENABLE' ELSE 'DISABLE' END)
        FROM pg_event_trigger WHERE evtenabled IN ('A', 'R') AND age(xmin) <= 0
    LOOP
        EXECUTE statement;
    END LOOP;
END
$$;
