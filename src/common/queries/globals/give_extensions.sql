-- Gives extensions the owners that extension_owners.sql has found, for which there is no command.
\ir ../setup.psql
WITH given AS (
    UPDATE pg_extension e SET extowner = r.oid
    FROM json_to_recordset(:'facts') f (extname name, rolname name) JOIN pg_roles r USING (rolname)
    WHERE e.extname = f.extname AND extowner <> r.oid AND NOT rolsuper
    RETURNING e.tableoid, e.oid, extowner),
former AS (
    DELETE FROM pg_shdepend USING given g WHERE (dbid, classid, objid, deptype) = (:this_database, g.tableoid, g.oid, 'o'))
INSERT INTO pg_shdepend
SELECT :this_database, tableoid, oid, 0, 'pg_authid'::regclass, extowner, 'o' FROM given;
