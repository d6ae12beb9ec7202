-- The database's other objects.  model.h describes the result.
\ir ../setup.psql
WITH namespaces AS MATERIALIZED :namespaces,
servers AS (SELECT tableoid || '/' || oid AS id, *, srvoptions AS options
            FROM pg_foreign_server o WHERE :is_own)

SELECT tableoid || '/' || oid AS id, NULL AS parent, 'schema' AS kind, quote_ident(nspname) AS object,
       'SCHEMA' AS definition, nspowner::regrole::text AS owner, NULL AS note
FROM pg_namespace o WHERE oid IN (SELECT oid FROM :schemas s) AND (oid < 16384 OR :is_own)

-- "current" is the version that CREATE EXTENSION installs here.
UNION ALL
SELECT 'pg_extension'::regclass::oid || '/' || oid, NULL, 'extension', quote_ident(extname),
       format('SCHEMA %s VERSION %L', extnamespace::regnamespace, extversion), NULL,
       CASE WHEN (extname, extversion) IN (SELECT name, default_version FROM pg_available_extensions())
            THEN 'current' END
FROM :extensions e

UNION ALL
SELECT tableoid || '/' || oid, NULL, 'language', quote_ident(lanname),
       concat_ws(' ', CASE WHEN lanpltrusted THEN 'TRUSTED' END, 'HANDLER', lanplcallfoid::regproc,
                 'INLINE', laninline::regproc, 'VALIDATOR', lanvalidator::regproc),
       lanowner::regrole::text, NULL
FROM pg_language o WHERE :is_own

UNION ALL
SELECT tableoid || '/' || oid, NULL, 'access method', quote_ident(amname), 'HANDLER ' || amhandler,
       NULL, NULL
FROM pg_am o WHERE :is_own

UNION ALL
SELECT tableoid || '/' || oid, NULL, 'text search parser', format('%s.%I', prsnamespace::regnamespace, prsname),
       format('START %s GETTOKEN %s END %s HEADLINE %s LEXTYPES %s',
              prsstart, prstoken, prsend, prsheadline, prslextype), NULL, NULL
FROM pg_ts_parser o WHERE prsnamespace IN (TABLE namespaces) AND :is_own

UNION ALL
SELECT tableoid || '/' || oid, NULL, 'text search template',
       format('%s.%I', tmplnamespace::regnamespace, tmplname),
       format('INIT %s LEXIZE %s', tmplinit, tmpllexize), NULL, NULL
FROM pg_ts_template o WHERE tmplnamespace IN (TABLE namespaces) AND :is_own

-- Before 13, numbers among the options are quoted.
UNION ALL
SELECT tableoid || '/' || oid, NULL, 'text search dictionary',
       format('%s.%I', dictnamespace::regnamespace, dictname),
       concat_ws(' ', 'TEMPLATE', (pg_identify_object('pg_ts_template'::regclass, dicttemplate, 0)).identity,
                 regexp_replace(dictinitoption, '= ''(-?[0-9.]+)''', '= \1', 'g')),
       dictowner::regrole::text, NULL
FROM pg_ts_dict o WHERE dictnamespace IN (TABLE namespaces) AND :is_own

UNION ALL
SELECT tableoid || '/' || oid, NULL, 'text search configuration',
       format('%s.%I', cfgnamespace::regnamespace, cfgname),
       concat_ws(' ', 'PARSER', (pg_identify_object('pg_ts_parser'::regclass, cfgparser, 0)).identity,
           (SELECT string_agg(maptokentype || ' ' || mapdict::regdictionary, ', '
                              ORDER BY maptokentype, mapseqno)
            FROM pg_ts_config_map WHERE mapcfg = o.oid)), cfgowner::regrole::text, NULL
FROM pg_ts_config o WHERE cfgnamespace IN (TABLE namespaces) AND :is_own

UNION ALL
SELECT tableoid || '/' || oid, NULL, 'foreign-data wrapper', quote_ident(fdwname),
       concat_ws(' ', 'HANDLER', fdwhandler::regproc, 'VALIDATOR', fdwvalidator::regproc, :options_digest),
       fdwowner::regrole::text, NULL
FROM pg_foreign_data_wrapper o, LATERAL (SELECT fdwoptions) x (options) WHERE :is_own

UNION ALL
SELECT id, NULL, 'server', quote_ident(srvname),
       concat_ws(' ', 'TYPE ' || quote_literal(srvtype), 'VERSION ' || quote_literal(srvversion),
           'FOREIGN DATA WRAPPER', (SELECT quote_ident(fdwname) FROM pg_foreign_data_wrapper WHERE oid = srvfdw),
           :options_digest), srvowner::regrole::text, NULL
FROM servers

UNION ALL
SELECT NULL, 'pg_foreign_server'::regclass::oid || '/' || srvid, 'user mapping',
       format('%I on %I', usename, srvname),
       concat_ws(' ', 'USER MAPPING', :options_digest, CASE WHEN hidden THEN 'with options that cannot be read' END),
       NULL, CASE WHEN hidden THEN 'unreadable' END
FROM pg_user_mappings,
     LATERAL (SELECT umoptions, umoptions IS NULL AND current_setting('is_superuser') = 'off') x (options, hidden)
WHERE umuser < 16384 OR umuser IN (SELECT oid FROM :roles r)

UNION ALL
SELECT tableoid || '/' || oid, NULL, 'event trigger', quote_ident(evtname),
       concat_ws(' ', 'ON', evtevent,
           (SELECT 'WHEN TAG IN (' || string_agg(x, ', ' ORDER BY x COLLATE "C") || ')' FROM unnest(evttags) x),
           'EXECUTE', evtfoid::regproc,
           CASE evtenabled WHEN 'D' THEN 'DISABLED' WHEN 'R' THEN 'ENABLED REPLICA'
                           WHEN 'A' THEN 'ENABLED ALWAYS' END), evtowner::regrole::text, NULL
FROM pg_event_trigger o WHERE evtname !~ '^syncpool_' AND :is_own

UNION ALL
SELECT p.tableoid || '/' || oid, NULL, 'publication', quote_ident(pubname),
       concat_ws(' ', CASE WHEN puballtables THEN 'FOR ALL TABLES' END,
           (SELECT 'FOR TABLE ' || string_agg(concat_ws(' ', prrelid::regclass
\if :since_15
                       , (SELECT '(' || string_agg(quote_ident(attname), ', ' ORDER BY attname) || ')'
                          FROM pg_attribute WHERE attrelid = prrelid AND attnum = ANY (prattrs::int2[])),
                       'WHERE ' || pg_get_expr(prqual, prrelid)
\endif
                       ), ', ' ORDER BY replace(prrelid::regclass::text, '"', '') COLLATE "C")
            FROM pg_publication_rel
            WHERE prpubid = p.oid AND (prrelid IN (SELECT oid FROM :relations r)) IS TRUE),
\if :since_15
           (SELECT 'FOR TABLES IN SCHEMA ' || string_agg(quote_ident(nspname), ', ' ORDER BY nspname)
            FROM pg_publication_namespace, :schemas s WHERE pnpubid = p.oid AND s.oid = pnnspid),
\endif
           'PUBLISH', CASE WHEN pubinsert THEN 'INSERT' END, CASE WHEN pubupdate THEN 'UPDATE' END,
           CASE WHEN pubdelete THEN 'DELETE' END, CASE WHEN pubtruncate THEN 'TRUNCATE' END,
           CASE WHEN j ->> 'pubviaroot' = 'true' THEN 'VIA PARTITION ROOT' END,
           CASE WHEN j ->> 'pubgencols' = 's' THEN 'WITH GENERATED COLUMNS' END),
       pubowner::regrole::text, NULL
FROM pg_publication p, to_jsonb(p) j
WHERE pubname IS DISTINCT FROM :'publication' AND pubname !~ '^syncpool_';
