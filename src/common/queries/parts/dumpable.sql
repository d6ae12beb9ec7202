-- The catalog and OID of the objects that are entries of a dump, of the kinds that every version has.
(SELECT tableoid, oid FROM pg_am UNION ALL SELECT tableoid, oid FROM pg_attrdef
 UNION ALL SELECT tableoid, oid FROM pg_cast UNION ALL SELECT tableoid, oid FROM pg_class
 UNION ALL SELECT tableoid, oid FROM pg_collation UNION ALL SELECT tableoid, oid FROM pg_constraint
 UNION ALL SELECT tableoid, oid FROM pg_conversion UNION ALL SELECT tableoid, oid FROM pg_default_acl
 UNION ALL SELECT tableoid, oid FROM pg_event_trigger UNION ALL SELECT tableoid, oid FROM pg_extension
 UNION ALL SELECT tableoid, oid FROM pg_foreign_data_wrapper
 UNION ALL SELECT tableoid, oid FROM pg_foreign_server UNION ALL SELECT tableoid, oid FROM pg_language
 UNION ALL SELECT tableoid, oid FROM pg_namespace UNION ALL SELECT tableoid, oid FROM pg_opclass
 UNION ALL SELECT tableoid, oid FROM pg_operator UNION ALL SELECT tableoid, oid FROM pg_opfamily
 UNION ALL SELECT tableoid, oid FROM pg_policy UNION ALL SELECT tableoid, oid FROM pg_proc
 UNION ALL SELECT tableoid, oid FROM pg_publication
 UNION ALL SELECT tableoid, oid FROM pg_publication_rel UNION ALL SELECT tableoid, oid FROM pg_rewrite
 UNION ALL SELECT tableoid, oid FROM pg_statistic_ext UNION ALL SELECT tableoid, oid FROM pg_transform
 UNION ALL SELECT tableoid, oid FROM pg_trigger UNION ALL SELECT tableoid, oid FROM pg_ts_config
 UNION ALL SELECT tableoid, oid FROM pg_ts_dict UNION ALL SELECT tableoid, oid FROM pg_ts_parser
 UNION ALL SELECT tableoid, oid FROM pg_ts_template UNION ALL SELECT tableoid, oid FROM pg_type)
