-- Gives extensions and their objects the owners that extension_owners.sql has found.  We stand in for
-- any superuser.  A sequence goes with its table.  The comparison names what fails.
\ir ../setup.psql
WITH wanted AS MATERIALIZED (
    SELECT object, classid = 'pg_extension'::regclass AS is_extension, objid, r.oid AS owner
    FROM json_to_recordset(:'facts') f (object text, rolname name) JOIN :member_owners o USING (object)
    JOIN pg_roles r ON r.rolname = coalesce(f.rolname, current_user)
    WHERE o.rolname IS DISTINCT FROM f.rolname),

-- There is no command for the extension itself.
given AS (
    UPDATE pg_extension e SET extowner = owner FROM wanted WHERE is_extension AND e.oid = objid AND extowner <> owner
    RETURNING e.tableoid, e.oid, extowner),
former AS (
    DELETE FROM pg_shdepend USING given g WHERE (dbid, classid, objid, deptype) = (:this_database, g.tableoid, g.oid, 'o')),
noted AS (
    INSERT INTO pg_shdepend
    SELECT :this_database, tableoid, oid, 0, 'pg_authid'::regclass, extowner, 'o' FROM given WHERE extowner >= 16384)
SELECT set_config('syncpool_migration.statements', coalesce(json_agg(
           format('ALTER %s OWNER TO %s', regexp_replace(regexp_replace(object, '^foreign-', 'foreign '), '^composite ', ''),
                  owner::regrole)), '[]')::text, true)
FROM wanted WHERE NOT is_extension;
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
