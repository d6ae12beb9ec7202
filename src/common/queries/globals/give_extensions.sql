-- Gives extensions and their objects the owners that extension_owners.sql has found.  A sequence goes
-- with its table.  The comparison names what fails.
\ir ../setup.psql
SELECT set_config('syncpool_migration.statements', coalesce(json_agg(
           format('ALTER %s OWNER TO %I', regexp_replace(regexp_replace(object, '^foreign-', 'foreign '), '^composite ', ''),
                  f.rolname)), '[]')::text, true)
FROM json_to_recordset(:'facts') f (object text, rolname name) JOIN :member_owners o USING (object)
WHERE o.rolname IS DISTINCT FROM f.rolname;
DO $$
DECLARE
    statement text;
BEGIN
    FOR statement IN SELECT json_array_elements_text(current_setting('syncpool_migration.statements')::json) LOOP
        BEGIN
            EXECUTE statement;
        EXCEPTION WHEN OTHERS THEN
        END;
    END LOOP;
END
$$;

-- There is no command for the extension itself.
WITH given AS (
    UPDATE pg_extension e SET extowner = r.oid
    FROM json_to_recordset(:'facts') f (extname name, rolname name) JOIN pg_roles r USING (rolname)
    WHERE e.extname = f.extname AND extowner <> r.oid AND NOT rolsuper
    RETURNING e.tableoid, e.oid, extowner),
former AS (
    DELETE FROM pg_shdepend USING given g WHERE (dbid, classid, objid, deptype) = (:this_database, g.tableoid, g.oid, 'o'))
INSERT INTO pg_shdepend
SELECT :this_database, tableoid, oid, 0, 'pg_authid'::regclass, extowner, 'o' FROM given;
