-- What decides how roles and the database's properties are read here.
\ir ../setup.psql
SELECT has_table_privilege('pg_authid', 'SELECT') AS reads_passwords,
       to_regclass('syncpool_migration.made_roles') IS NOT NULL AS has_placeholders,
       ARRAY(SELECT spcname FROM pg_tablespace
             WHERE oid >= 16384 AND NOT EXISTS (SELECT FROM :exclusions x WHERE kind = 'tablespaces')
               AND oid IN (SELECT reltablespace FROM pg_class UNION
                           SELECT dattablespace FROM pg_database WHERE oid = :this_database)) AS tablespaces;
