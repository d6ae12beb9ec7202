-- Takes back what default privileges have granted on our objects.  Everybody may read the
-- tables, which hold no statement once it has ended, so that the application's pg_dump works.
-- It does not read the views.
\ir ../setup.psql
DO $$
DECLARE
    role text;
BEGIN
    FOR role IN SELECT 'PUBLIC' UNION SELECT grantee::regrole::text
                FROM pg_default_acl, aclexplode(defaclacl)
                WHERE grantee <> 0 AND grantee <> defaclrole AND pg_get_userbyid(defaclrole) = current_user
    LOOP
        EXECUTE format('REVOKE ALL ON SCHEMA syncpool_migration FROM %1$s;
                        REVOKE ALL ON ALL TABLES IN SCHEMA syncpool_migration FROM %1$s;
                        REVOKE ALL ON ALL SEQUENCES IN SCHEMA syncpool_migration FROM %1$s;
                        REVOKE ALL ON ALL FUNCTIONS IN SCHEMA syncpool_migration FROM %1$s', role);
    END LOOP;
    EXECUTE (SELECT format('GRANT SELECT ON %s TO PUBLIC', string_agg(oid::regclass::text, ', '))
             FROM pg_class WHERE relnamespace = 'syncpool_migration'::regnamespace AND relkind IN ('r', 'S'));
END
$$;
GRANT USAGE ON SCHEMA syncpool_migration TO PUBLIC;
GRANT EXECUTE ON FUNCTION syncpool_migration.run TO PUBLIC;
GRANT EXECUTE ON FUNCTION syncpool_migration.rejection TO pg_monitor;
