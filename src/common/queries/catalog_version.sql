-- A checksum that changes whenever the model does (see model.h), and takes no table's lock.
-- Maintenance, temporary objects, the fence and the migration's own objects leave it as it is.
-- Its first word is of the database's objects, and its second of the database itself and the roles.
--
-- A catalog row stands for itself by its xmin, unless those also update it.  "IS TRUE" makes a
-- hashed subplan of what could be a slow join, were the catalogs' statistics out of date.
\ir setup.psql
WITH namespaces AS MATERIALIZED :namespaces,
rels AS MATERIALIZED (
    SELECT oid FROM pg_class
    WHERE relkind NOT IN ('i', 'I') AND (relnamespace IN (TABLE namespaces)) IS TRUE
      AND oid NOT IN (SELECT * FROM :excluded_tables x)),
indexes AS MATERIALIZED (
    SELECT indexrelid, (indexrelid, indisvalid, indisclustered, indisreplident, indisprimary)::text AS state
    FROM pg_index WHERE (indrelid IN (TABLE rels)) IS TRUE),
classes AS MATERIALIZED (TABLE rels UNION ALL SELECT indexrelid FROM indexes),
roles AS MATERIALIZED :roles,
objects (class, oid, xmin) AS MATERIALIZED (
    SELECT tableoid, oid, xmin FROM pg_namespace WHERE oid IN (TABLE namespaces)
    UNION ALL SELECT tableoid, oid, xmin FROM pg_proc
              WHERE (pronamespace IN (TABLE namespaces)) IS TRUE OR oid < 16384
    UNION ALL SELECT tableoid, oid, xmin FROM pg_type
              WHERE (typnamespace IN (TABLE namespaces) AND (typelem = 0 OR typlen > 0)
                     AND (typrelid = 0 OR typrelid IN (TABLE rels))) IS TRUE OR oid < 16384
    UNION ALL SELECT tableoid, oid, xmin FROM pg_constraint
              WHERE conrelid IN (TABLE rels) OR (conrelid = 0 AND connamespace IN (TABLE namespaces))
    UNION ALL SELECT tableoid, oid, xmin FROM pg_trigger
              WHERE tgname !~ '^syncpool_' AND (tgrelid IN (TABLE rels)) IS TRUE
    UNION ALL SELECT tableoid, oid, xmin FROM pg_attrdef WHERE (adrelid IN (TABLE rels)) IS TRUE
    UNION ALL SELECT tableoid, oid, xmin FROM pg_policy WHERE (polrelid IN (TABLE rels)) IS TRUE
    UNION ALL SELECT tableoid, oid, xmin FROM pg_rewrite WHERE (ev_class IN (TABLE rels)) IS TRUE
    UNION ALL SELECT tableoid, oid, xmin FROM pg_statistic_ext WHERE (stxrelid IN (TABLE rels)) IS TRUE
    UNION ALL SELECT tableoid, oid, xmin FROM pg_operator WHERE (oprnamespace IN (TABLE namespaces)) IS TRUE
    UNION ALL SELECT tableoid, oid, xmin FROM pg_collation WHERE (collnamespace IN (TABLE namespaces)) IS TRUE
    UNION ALL SELECT tableoid, oid, xmin FROM pg_event_trigger WHERE evtname !~ '^syncpool_'
    UNION ALL SELECT tableoid, oid, xmin FROM pg_publication
              WHERE pubname IS DISTINCT FROM :'publication' AND pubname !~ '^syncpool_'
    UNION ALL SELECT tableoid, oid, xmin FROM pg_extension WHERE oid IN (SELECT oid FROM :extensions e)
    UNION ALL SELECT tableoid, oid, xmin FROM pg_default_acl
              WHERE defaclnamespace = 0 OR defaclnamespace IN (TABLE namespaces)
    UNION ALL SELECT tableoid, oid, xmin FROM pg_am
    UNION ALL SELECT tableoid, oid, xmin FROM pg_cast
    UNION ALL SELECT tableoid, oid, xmin FROM pg_conversion
    UNION ALL SELECT tableoid, oid, xmin FROM pg_foreign_data_wrapper
    UNION ALL SELECT tableoid, oid, xmin FROM pg_foreign_server
    UNION ALL SELECT tableoid, oid, xmin FROM pg_language
    UNION ALL SELECT tableoid, oid, xmin FROM pg_opclass
    UNION ALL SELECT tableoid, oid, xmin FROM pg_opfamily
    UNION ALL SELECT tableoid, oid, xmin FROM pg_transform
    UNION ALL SELECT tableoid, oid, xmin FROM pg_ts_config
    UNION ALL SELECT tableoid, oid, xmin FROM pg_ts_dict
    UNION ALL SELECT tableoid, oid, xmin FROM pg_ts_parser
    UNION ALL SELECT tableoid, oid, xmin FROM pg_ts_template),
owners AS MATERIALIZED (
    SELECT oid FROM objects UNION ALL TABLE classes),
publications AS (SELECT oid FROM objects WHERE class = 'pg_publication'::regclass),
xmins (xmin) AS (
    SELECT xmin FROM objects
    UNION ALL SELECT xmin FROM pg_attribute
              WHERE (attnum > 0 OR attacl IS NOT NULL) AND (attrelid IN (TABLE classes)) IS TRUE
                 OR attacl IS NOT NULL AND attrelid < 16384
    UNION ALL SELECT xmin FROM pg_inherits WHERE (inhrelid IN (TABLE classes)) IS TRUE
    UNION ALL SELECT xmin FROM pg_sequence WHERE (seqrelid IN (TABLE rels)) IS TRUE
    UNION ALL SELECT xmin FROM pg_foreign_table WHERE (ftrelid IN (TABLE rels)) IS TRUE
    UNION ALL SELECT xmin FROM pg_enum WHERE (enumtypid IN (TABLE owners)) IS TRUE
    UNION ALL SELECT xmin FROM pg_aggregate WHERE (aggfnoid IN (TABLE owners)) IS TRUE
    UNION ALL SELECT xmin FROM pg_description WHERE (objoid IN (TABLE owners)) IS TRUE
    UNION ALL SELECT xmin FROM pg_seclabel WHERE (objoid IN (TABLE owners)) IS TRUE
    UNION ALL SELECT xmin FROM pg_publication_rel
              WHERE (prpubid IN (TABLE publications) AND prrelid IN (TABLE rels)) IS TRUE
\if :since_15
    UNION ALL SELECT xmin FROM pg_publication_namespace WHERE pnpubid IN (TABLE publications)
\endif
    UNION ALL SELECT xmin FROM pg_amop
    UNION ALL SELECT xmin FROM pg_amproc
    UNION ALL SELECT xmin FROM pg_ts_config_map

    -- Membership in an extension, DEPENDS ON EXTENSION and OWNED BY.
    UNION ALL SELECT xmin FROM pg_depend
              WHERE (deptype IN ('e', 'x') OR (deptype = 'a' AND classid = 'pg_class'::regclass))
                AND (objid IN (TABLE owners)) IS TRUE),
states (state) AS (
    SELECT xmin::text FROM xmins
    UNION ALL SELECT state FROM indexes
    UNION ALL SELECT (oid, relname, relnamespace, relkind, relpersistence, relowner, relacl, relam,
                      reltablespace, reloftype, reloptions, relreplident, relrowsecurity, relforcerowsecurity,
                      (SELECT t.reloptions FROM pg_class t WHERE t.oid = c.reltoastrelid))::text
              FROM pg_class c WHERE (oid IN (TABLE classes)) IS TRUE
    UNION ALL SELECT (oid, relname, relacl, relowner, reloptions)::text FROM pg_class
              WHERE relnamespace = to_regnamespace('information_schema')
    UNION ALL SELECT nspacl::text FROM pg_namespace WHERE nspname = 'information_schema'
    UNION ALL SELECT m::text FROM pg_user_mappings m),
shared_owners AS MATERIALIZED (
    SELECT oid FROM roles UNION ALL SELECT oid FROM pg_tablespace UNION ALL :this_database),
shared_states (state) AS (
    SELECT r::text FROM roles r
    UNION ALL SELECT (datdba, datacl, datistemplate, dattablespace)::text FROM pg_database
              WHERE oid = :this_database
    UNION ALL SELECT (setdatabase, setrole, setting)::text FROM pg_db_role_setting, unnest(setconfig) setting
              WHERE setdatabase IN (0, :this_database) AND (setrole = 0 OR setrole IN (SELECT oid FROM roles))
                AND (setrole <> 0 OR setdatabase = 0 OR setting !~ '^default_transaction_read_only=')
    UNION ALL SELECT xmin::text FROM pg_tablespace
    UNION ALL SELECT xmin::text FROM pg_shdescription WHERE (objoid IN (TABLE shared_owners)) IS TRUE
    UNION ALL SELECT xmin::text FROM pg_shseclabel WHERE (objoid IN (TABLE shared_owners)) IS TRUE
    UNION ALL SELECT xmin::text FROM pg_auth_members
              WHERE (member < 16384 OR member IN (SELECT oid FROM roles)) IS TRUE
\if :since_15
    UNION ALL SELECT xmin::text FROM pg_parameter_acl
\endif

    -- A role that may not read pg_authid cannot even name it, but ts_stat() takes a query as text.
    -- Sorted words would make it quadratic.
    UNION ALL SELECT word
              FROM ts_stat(CASE WHEN has_table_privilege('pg_authid', 'SELECT') THEN
                  'SELECT array_to_tsvector(ARRAY[oid || '' '' || hashtextextended(rolpassword, 0)])
                   FROM pg_authid WHERE rolpassword IS NOT NULL ORDER BY hashoid(oid)' END)
              WHERE split_part(word, ' ', 1)::oid IN (SELECT oid FROM roles))
SELECT concat_ws(' ', (SELECT sum(hashtextextended(state, 0)) FROM states),
                 (SELECT sum(hashtextextended(state, 0)) FROM shared_states)) AS version;
