-- Notes rows of parkable.sql, in case the other server is lost; with "keep", beside the earlier
-- ones.  They go into a comment, since a publication FOR ALL TABLES would send a table's rows.
\ir ../setup.psql
CREATE OR REPLACE FUNCTION syncpool_migration.note_parked(parkable json, with_copy boolean, keep boolean)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    EXECUTE format('COMMENT ON SCHEMA syncpool_migration IS %L', (
        WITH added AS (
            SELECT key, anchor, for_copy, depth, park, put_back,
                   CASE m[1] WHEN 'TABLE' THEN to_regclass(m[2])::oid END AS relid,
                   CASE m[1] WHEN 'DOMAIN' THEN to_regtype(m[2])::oid END AS typid, coalesce(m[2], '') AS name
            FROM json_to_recordset(parkable)
                 p (key text, anchor text, kind text, for_copy bool, depth int, park text, put_back text),
                 regexp_match(key, '^(TABLE|DOMAIN) ((?:"[^"]*")+[.](?:"[^"]*")+)') m
            WHERE (with_copy OR NOT for_copy) AND (:since_16 OR kind NOT IN ('row security', 'privileges')))
        SELECT json_agg(n) FROM (
            TABLE added
            UNION ALL SELECT * FROM syncpool_migration.noted WHERE keep AND key NOT IN (SELECT key FROM added)) n));
END
$$;
CREATE OR REPLACE VIEW syncpool_migration.noted AS SELECT * FROM :parked p;
