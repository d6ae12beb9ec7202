/*
 * definitions.c
 *	  The queries with which both servers describe their objects.
 *
 * They read only catalogs, which any role may.  What an extension has created is
 * left out, and stood for by the extension.  So is what a dump would not bring
 * back under the same name, and anything that may hold a password.
 *
 * A query is a template, in which these stand for SQL:
 *
 *	@own(catalog, oid, namespace)	the object is a user's, and no extension's
 *	@name(namespace, name)			its qualified name
 *	@acl(acl, kind, owner)			how its privileges depart from the default
 *	@grants(acl)					all of those privileges
 *	@options(array)					its options in order, or null
 *	@secret(text)					a digest of it
 *	@since(version, sql, else)		one or the other, by this server's version
 *	@both(version, sql, else)		the same, by the older of the two
 *	@ours(oid)						it is a table or view that is compared
 *
 * Lookups are subqueries or reg* casts, not joins, so that the cost stays linear
 * whatever the catalogs' statistics say.
 */
#include "postgres.h"

#include "check/schema.h"

#define MAX_ARGUMENTS 3

typedef struct Macro
{
	const char *name;
	const char *body; /* with $1 for the first argument */
} Macro;

/* clang-format off */

static const Macro macros[] = {
	{"own",
	 "($2 >= 16384 AND $2 NOT IN (SELECT objid FROM pg_depend"
	 "   WHERE classid = '$1'::regclass AND deptype = 'e')"
	 " AND $3 NOT IN (SELECT oid FROM pg_namespace WHERE nspname ~ '^pg_(toast|temp_)'"
	 "   OR nspname = 'information_schema' OR " SYNCPOOL_IS_OUR_SCHEMA("nspname") "))"},
	{"name", "($1::regnamespace::text || '.' || quote_ident($2))"},

	/* MAINTAIN is new in 17, and a restored GRANT ALL gives it. */
	{"each",
	 "SELECT CASE WHEN grantee = 0 THEN 'PUBLIC' ELSE grantee::regrole::text END, privilege_type"
	 " || CASE WHEN is_grantable THEN ' WITH GRANT OPTION' ELSE '' END"
	 " FROM aclexplode(nullif($1, '{}')) WHERE @both(17, true, privilege_type <> 'MAINTAIN')"},
	{"list",
	 "(SELECT string_agg(x, '; ' ORDER BY x COLLATE \"C\") FROM"
	 " (SELECT '$2 ' || string_agg(DISTINCT p COLLATE \"C\", ', ' ORDER BY p COLLATE \"C\")"
	 "  || ' $3 ' || r FROM ($1) e(r, p) GROUP BY r) l(x))"},
	{"grants", "@list(@each($1), GRANT, TO)"},
	{"acl",
	 "CASE WHEN $1 IS NOT NULL THEN nullif(concat_ws('; ',"
	 " @list(@each($1) EXCEPT @each(acldefault($2, $3)), GRANT, TO),"
	 " @list(@each(acldefault($2, $3)) EXCEPT @each($1), REVOKE, FROM)), '') END"},
	{"options",
	 "CASE WHEN $1 IS NOT NULL THEN"
	 " (SELECT string_agg(o, ', ' ORDER BY o COLLATE \"C\") FROM unnest($1) o) END"},
	{"secret", "('digest ' || left(encode(sha256(convert_to($1, 'UTF8')), 'hex'), 8))"},
	{"collate", "CASE WHEN $1 <> $2 THEN 'COLLATE ' || $1::regcollation::text END"},
	{"columns",
	 "(SELECT string_agg(quote_ident(attname), ', ' ORDER BY $3) FROM pg_attribute"
	 " WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped AND $2)"},
	{"firing",
	 "CASE $1 WHEN 'D' THEN 'DISABLED' WHEN 'R' THEN 'ENABLED REPLICA'"
	 " WHEN 'A' THEN 'ENABLED ALWAYS' END"},

	/* The relations that are compared, as a condition on their OID. */
	{"ours",
	 "($1 IN (SELECT oid FROM pg_class WHERE relkind IN ('r', 'p', 'f', 'v', 'm')"
	 " AND @own(pg_class, oid, relnamespace))) IS TRUE"},
};

static const char *const templates[] = {
	"SELECT 'schema', quote_ident(nspname), NULL, 'SCHEMA', nspowner::regrole::text,"
	" @acl(nspacl, 'n', nspowner), NULL FROM pg_namespace"
	" WHERE nspname = 'public' OR @own(pg_namespace, oid, oid)",

	"SELECT CASE relkind WHEN 'f' THEN 'foreign table' ELSE 'table' END, oid::regclass::text, NULL,"
	" concat_ws(' ', CASE WHEN relpersistence = 'u' AND relkind = 'r' THEN 'UNLOGGED' END, 'TABLE',"
	"  'OF ' || nullif(reloftype, 0)::regtype::text,"
	"  CASE WHEN relispartition THEN 'PARTITION OF ' ELSE 'INHERITS ' END ||"
	"   (SELECT string_agg(inhparent::regclass::text, ', ' ORDER BY inhseqno) FROM pg_inherits"
	"    WHERE inhrelid = c.oid),"
	"  pg_get_expr(relpartbound, oid),"
	"  CASE WHEN relkind = 'p' THEN 'PARTITION BY ' || pg_get_partkeydef(oid) END,"
	"  CASE WHEN relkind = 'r' AND relam <> 2 THEN"
	"   (SELECT 'USING ' || quote_ident(amname) FROM pg_am WHERE oid = relam) END,"
	"  'WITH (' || @options(reloptions) || ')',"
	"  CASE WHEN relkind = 'f' THEN (SELECT concat_ws(' ', 'SERVER', quote_ident(srvname),"
	"    'OPTIONS ' || @secret(@options(ftoptions)))"
	"   FROM pg_foreign_table, pg_foreign_server s WHERE ftrelid = c.oid AND s.oid = ftserver) END,"
	"  CASE WHEN relrowsecurity THEN 'ENABLE ROW LEVEL SECURITY' END,"
	"  CASE WHEN relforcerowsecurity THEN 'FORCE ROW LEVEL SECURITY' END),"
	" relowner::regrole::text, @acl(relacl, 'r', relowner), 'relation'"
	" FROM pg_class c WHERE relkind IN ('r', 'p', 'f') AND @own(pg_class, oid, relnamespace)",

	/* A dump puts a child's inherited columns first, wherever they were. */
	"SELECT 'column order', oid::regclass::text, oid::regclass::text,"
	" coalesce(@columns(c.oid, true, attnum), ''), NULL, NULL, NULL"
	" FROM pg_class c WHERE relkind IN ('r', 'p', 'f') AND @own(pg_class, oid, relnamespace)"
	" AND (relispartition OR oid NOT IN (SELECT inhrelid FROM pg_inherits))",

	"SELECT 'replica identity', oid::regclass::text, oid::regclass::text,"
	" CASE relreplident WHEN 'f' THEN 'FULL' WHEN 'n' THEN 'NOTHING' WHEN 'd' THEN 'DEFAULT'"
	"  ELSE coalesce((SELECT 'USING INDEX ' || indexrelid::regclass::text FROM pg_index"
	"   WHERE indrelid = c.oid AND indisreplident), 'NOTHING') END, NULL, NULL, NULL"
	" FROM pg_class c WHERE relkind IN ('r', 'p') AND @own(pg_class, oid, relnamespace)",

	"SELECT 'column', attrelid::regclass::text || '.' || quote_ident(attname),"
	" attrelid::regclass::text, concat_ws(' ', format_type(atttypid, atttypmod),"
	"  CASE WHEN attcollation <> 0 THEN"
	"   @collate(attcollation, (SELECT typcollation FROM pg_type WHERE oid = atttypid)) END,"
	"  CASE WHEN attnotnull THEN 'NOT NULL' END,"
	"  CASE WHEN attidentity <> '' AND NOT (SELECT relispartition FROM pg_class WHERE oid = attrelid)"
	"   THEN CASE attidentity WHEN 'a' THEN 'GENERATED ALWAYS' ELSE 'GENERATED BY DEFAULT' END"
	"   || ' AS IDENTITY' END,"
	"  CASE WHEN attgenerated <> '' THEN 'GENERATED ALWAYS AS (' ||"
	"   (SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef"
	"    WHERE adrelid = attrelid AND adnum = attnum)"
	"   || CASE attgenerated WHEN 's' THEN ') STORED' ELSE ') VIRTUAL' END END),"
	" NULL, CASE WHEN attacl IS NOT NULL THEN @grants(attacl) END, NULL"
	" FROM pg_attribute WHERE attrelid >= 16384 AND attnum > 0 AND NOT attisdropped"
	" AND @ours(attrelid)",

	"SELECT 'default', adrelid::regclass::text || '.' || quote_ident(attname),"
	" adrelid::regclass::text, pg_get_expr(adbin, adrelid), NULL, NULL, NULL FROM pg_attrdef,"
	" LATERAL (SELECT attname FROM pg_attribute WHERE attrelid = adrelid AND attnum = adnum"
	"  AND attgenerated = '' OFFSET 0) a WHERE @ours(adrelid)",

	/*
	 * NOT NULL is with the column.  The foreign keys that partitions get are named
	 * as the version and the order of creation have it.
	 */
	"SELECT 'constraint', quote_ident(conname) || ' on ' || conrelid::regclass::text,"
	" conrelid::regclass::text, pg_get_constraintdef(oid), NULL, NULL, NULL FROM pg_constraint"
	" WHERE contype NOT IN ('n', 't') AND (contype <> 'f' OR conparentid = 0) AND @ours(conrelid)",

	"SELECT 'index', indexrelid::regclass::text, indrelid::regclass::text,"
	" concat_ws(' ', pg_get_indexdef(indexrelid), CASE WHEN NOT indisvalid THEN 'INVALID' END),"
	" NULL, NULL, CASE WHEN NOT indisvalid THEN 'invalid' END"
	" FROM pg_index WHERE @ours(indrelid) AND indexrelid NOT IN"
	" (SELECT conindid FROM pg_constraint WHERE contype IN ('p', 'u', 'x'))",

	/* Before 15 a sequence is logged even if its table is not. */
	"SELECT 'sequence', oid::regclass::text, NULL,"
	" (SELECT format('AS %s INCREMENT %s MINVALUE %s MAXVALUE %s START %s CACHE %s%s',"
	"   seqtypid::regtype, seqincrement, seqmin, seqmax, seqstart, seqcache,"
	"   CASE WHEN seqcycle THEN ' CYCLE' END) FROM pg_sequence WHERE seqrelid = c.oid)"
	" || CASE WHEN @both(15, relpersistence = 'u', false) THEN ' UNLOGGED' ELSE '' END"
	" || coalesce((SELECT ' OWNED BY ' || refobjid::regclass::text || '.'"
	"   || @columns(refobjid, attnum = refobjsubid, attnum) FROM pg_depend"
	"  WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype IN ('a', 'i')"
	"  AND (refclassid = 'pg_class'::regclass) IS TRUE LIMIT 1), ''),"
	" relowner::regrole::text, @acl(relacl, 's', relowner), 'relation'"
	" FROM pg_class c WHERE relkind = 'S' AND @own(pg_class, oid, relnamespace)",

	"SELECT CASE relkind WHEN 'v' THEN 'view' ELSE 'materialized view' END, oid::regclass::text,"
	" NULL, concat_ws(' ', btrim(pg_get_viewdef(oid)), 'WITH (' || @options(reloptions) || ')'),"
	" relowner::regrole::text, @acl(relacl, 'r', relowner), 'relation'"
	" FROM pg_class WHERE relkind IN ('v', 'm') AND @own(pg_class, oid, relnamespace)",

	"SELECT 'trigger', quote_ident(tgname) || ' on ' || tgrelid::regclass::text,"
	" tgrelid::regclass::text, concat_ws(' ', pg_get_triggerdef(oid), @firing(tgenabled)),"
	" NULL, NULL, NULL FROM pg_trigger WHERE (NOT tgisinternal OR tgparentid <> 0)"
	" AND (tgconstraint = 0 OR (SELECT contype FROM pg_constraint WHERE oid = tgconstraint) = 't')"
	" AND @ours(tgrelid)",

	"SELECT 'rule', quote_ident(rulename) || ' on ' || ev_class::regclass::text,"
	" ev_class::regclass::text, concat_ws(' ', pg_get_ruledef(oid), @firing(ev_enabled)),"
	" NULL, NULL, NULL FROM pg_rewrite WHERE rulename <> '_RETURN' AND @ours(ev_class)",

	"SELECT 'policy', quote_ident(polname) || ' on ' || polrelid::regclass::text,"
	" polrelid::regclass::text, concat_ws(' ',"
	"  CASE WHEN polpermissive THEN 'AS PERMISSIVE' ELSE 'AS RESTRICTIVE' END, 'FOR',"
	"  CASE polcmd WHEN 'r' THEN 'SELECT' WHEN 'a' THEN 'INSERT' WHEN 'w' THEN 'UPDATE'"
	"   WHEN 'd' THEN 'DELETE' ELSE 'ALL' END,"
	"  'TO ' || @options(ARRAY(SELECT CASE WHEN r = 0 THEN 'PUBLIC' ELSE r::regrole::text END"
	"   FROM unnest(polroles) r)),"
	"  'USING (' || pg_get_expr(polqual, polrelid) || ')',"
	"  'WITH CHECK (' || pg_get_expr(polwithcheck, polrelid) || ')'), NULL, NULL, NULL"
	" FROM pg_policy WHERE @ours(polrelid)",

	"SELECT 'statistics', @name(stxnamespace, stxname), stxrelid::regclass::text,"
	" pg_get_statisticsobjdef(oid), stxowner::regrole::text, NULL, NULL"
	" FROM pg_statistic_ext WHERE @ours(stxrelid)",

	/* Array, multirange and row types come with what they are made from. */
	"SELECT 'type', @name(typnamespace, typname), NULL, CASE typtype"
	"  WHEN 'e' THEN 'ENUM (' || coalesce((SELECT string_agg(quote_literal(enumlabel), ', '"
	"   ORDER BY enumsortorder) FROM pg_enum WHERE enumtypid = t.oid), '') || ')'"
	"  WHEN 'c' THEN '(' || coalesce((SELECT string_agg(concat_ws(' ', quote_ident(attname),"
	"    format_type(atttypid, atttypmod),"
	"    @collate(attcollation, (SELECT typcollation FROM pg_type WHERE oid = atttypid))),"
	"   ', ' ORDER BY attnum) FROM pg_attribute WHERE attrelid = typrelid AND NOT attisdropped), '')"
	"   || ')'"
	"  WHEN 'd' THEN concat_ws(' ', 'DOMAIN', format_type(typbasetype, typtypmod),"
	"   @collate(typcollation, (SELECT b.typcollation FROM pg_type b WHERE b.oid = t.typbasetype)),"
	"   'DEFAULT ' || pg_get_expr(typdefaultbin, 0), CASE WHEN typnotnull THEN 'NOT NULL' END,"
	"   (SELECT string_agg('CONSTRAINT ' || quote_ident(conname) || ' ' || pg_get_constraintdef(oid),"
	"     ' ' ORDER BY conname) FROM pg_constraint WHERE contypid = t.oid AND contype = 'c'))"
	"  WHEN 'r' THEN (SELECT concat_ws(' ', 'RANGE OF', rngsubtype::regtype,"
	"    @collate(rngcollation, (SELECT b.typcollation FROM pg_type b WHERE b.oid = rngsubtype)),"
	"    'CANONICAL ' || nullif(rngcanonical::oid, 0)::regproc::text,"
	"    'SUBTYPE_DIFF ' || nullif(rngsubdiff::oid, 0)::regproc::text)"
	"   FROM pg_range WHERE rngtypid = t.oid)"
	"  ELSE format('INPUT %s OUTPUT %s LENGTH %s', typinput, typoutput, typlen) END,"
	" typowner::regrole::text, @acl(typacl, 'T', typowner), NULL"
	" FROM pg_type t WHERE @own(pg_type, oid, typnamespace) AND typtype <> 'm'"
	" AND oid NOT IN (SELECT typarray FROM pg_type)"
	" AND (typrelid = 0 OR (SELECT relkind FROM pg_class WHERE oid = typrelid) = 'c')",

	/* A range type's constructors depend on it internally. */
	"SELECT CASE prokind WHEN 'p' THEN 'procedure' WHEN 'a' THEN 'aggregate' ELSE 'function' END,"
	" oid::regprocedure::text, NULL, CASE WHEN prokind <> 'a' THEN pg_get_functiondef(oid) ELSE"
	"  (SELECT concat_ws(' ', 'RETURNS', pg_get_function_result(p.oid), 'SFUNC', aggtransfn,"
	"    'STYPE', aggtranstype::regtype, 'INITCOND ' || quote_literal(agginitval),"
	"    'FINALFUNC ' || nullif(aggfinalfn::oid, 0)::regproc::text,"
	"    'COMBINEFUNC ' || nullif(aggcombinefn::oid, 0)::regproc::text,"
	"    'MSFUNC ' || nullif(aggmtransfn::oid, 0)::regproc::text,"
	"    'MINVFUNC ' || nullif(aggminvtransfn::oid, 0)::regproc::text,"
	"    'MFINALFUNC ' || nullif(aggmfinalfn::oid, 0)::regproc::text,"
	"    'MINITCOND ' || quote_literal(aggminitval), 'SORTOP ' || nullif(aggsortop, 0)::regoperator::text)"
	"   FROM pg_aggregate WHERE aggfnoid = p.oid) END,"
	" proowner::regrole::text, @acl(proacl, 'f', proowner), NULL"
	" FROM pg_proc p WHERE @own(pg_proc, oid, pronamespace) AND oid NOT IN"
	" (SELECT objid FROM pg_depend WHERE classid = 'pg_proc'::regclass AND deptype = 'i')",

	/* A shell operator is not dumped. */
	"SELECT 'operator', oid::regoperator::text, NULL, 'FUNCTION ' || oprcode::regprocedure::text,"
	" oprowner::regrole::text, NULL, NULL FROM pg_operator"
	" WHERE oprcode::oid <> 0 AND @own(pg_operator, oid, oprnamespace)"
	" UNION ALL SELECT 'operator class', @name(opcnamespace, opcname) || ' using '"
	"  || (SELECT quote_ident(amname) FROM pg_am WHERE oid = opcmethod), NULL,"
	" concat_ws(' ', CASE WHEN opcdefault THEN 'DEFAULT' END, 'FOR TYPE', opcintype::regtype),"
	" opcowner::regrole::text, NULL, NULL FROM pg_opclass WHERE @own(pg_opclass, oid, opcnamespace)"
	" UNION ALL SELECT 'cast', castsource::regtype::text || ' as ' || casttarget::regtype::text, NULL,"
	" concat_ws(' ', CASE castmethod WHEN 'f' THEN 'WITH FUNCTION ' || castfunc::regprocedure::text"
	"   WHEN 'i' THEN 'WITH INOUT' ELSE 'WITHOUT FUNCTION' END,"
	"  CASE castcontext WHEN 'a' THEN 'AS ASSIGNMENT' WHEN 'i' THEN 'AS IMPLICIT' END),"
	" NULL, NULL, NULL FROM pg_cast WHERE @own(pg_cast, oid, 0) AND oid NOT IN"
	" (SELECT objid FROM pg_depend WHERE classid = 'pg_cast'::regclass AND deptype = 'i')"
	" UNION ALL SELECT 'collation', @name(collnamespace, collname), NULL,"
	" concat_ws(' ', 'PROVIDER', collprovider, 'LOCALE', quote_literal(coalesce("
	"   @since(17, colllocale, @since(15, colliculocale, NULL)), collcollate::text)),"
	"  CASE WHEN NOT collisdeterministic THEN 'NONDETERMINISTIC' END),"
	" collowner::regrole::text, NULL, NULL FROM pg_collation"
	" WHERE collnamespace <> 11 AND @own(pg_collation, oid, collnamespace)"
	" UNION ALL SELECT 'conversion', @name(connamespace, conname), NULL, 'FROM ' || conproc::text,"
	" conowner::regrole::text, NULL, NULL FROM pg_conversion"
	" WHERE @own(pg_conversion, oid, connamespace)"
	" UNION ALL SELECT 'language', quote_ident(lanname), NULL,"
	" 'HANDLER ' || lanplcallfoid::regproc::text, lanowner::regrole::text,"
	" @acl(lanacl, 'l', lanowner), NULL FROM pg_language WHERE @own(pg_language, oid, 0)"
	" UNION ALL SELECT 'access method', quote_ident(amname), NULL, 'HANDLER ' || amhandler::text,"
	" NULL, NULL, NULL FROM pg_am WHERE @own(pg_am, oid, 0)",

	"SELECT 'text search dictionary', @name(dictnamespace, dictname), NULL,"
	" concat_ws(' ', 'TEMPLATE', (SELECT @name(tmplnamespace, tmplname) FROM pg_ts_template"
	"  WHERE oid = dicttemplate), dictinitoption), dictowner::regrole::text, NULL, NULL"
	" FROM pg_ts_dict WHERE @own(pg_ts_dict, oid, dictnamespace)"
	" UNION ALL SELECT 'text search configuration', @name(cfgnamespace, cfgname), NULL,"
	" coalesce((SELECT string_agg(maptokentype || ' ' || mapdict::regdictionary::text, ', '"
	"  ORDER BY maptokentype, mapseqno) FROM pg_ts_config_map WHERE mapcfg = c.oid), ''),"
	" cfgowner::regrole::text, NULL, NULL FROM pg_ts_config c"
	" WHERE @own(pg_ts_config, oid, cfgnamespace)"
	" UNION ALL SELECT 'foreign-data wrapper', quote_ident(fdwname), NULL,"
	" concat_ws(' ', 'HANDLER', fdwhandler::regproc, 'OPTIONS ' || @secret(@options(fdwoptions))),"
	" fdwowner::regrole::text, @acl(fdwacl, 'F', fdwowner), NULL FROM pg_foreign_data_wrapper"
	" WHERE @own(pg_foreign_data_wrapper, oid, 0)"
	" UNION ALL SELECT 'server', quote_ident(srvname), NULL, concat_ws(' ', 'FOREIGN DATA WRAPPER',"
	"  (SELECT quote_ident(fdwname) FROM pg_foreign_data_wrapper WHERE oid = srvfdw),"
	"  'OPTIONS ' || @secret(@options(srvoptions))), srvowner::regrole::text,"
	" @acl(srvacl, 'S', srvowner), NULL FROM pg_foreign_server WHERE @own(pg_foreign_server, oid, 0)"
	" UNION ALL SELECT 'user mapping', quote_ident(usename) || ' on ' || quote_ident(srvname), NULL,"
	" 'USER MAPPING', NULL, NULL, NULL FROM pg_user_mappings"
	" UNION ALL SELECT 'event trigger', quote_ident(evtname), NULL, concat_ws(' ', 'ON', evtevent,"
	"  'WHEN TAG IN (' || @options(evttags) || ')', 'EXECUTE', evtfoid::regproc, @firing(evtenabled)),"
	" evtowner::regrole::text, NULL, NULL FROM pg_event_trigger"
	" WHERE @own(pg_event_trigger, oid, (SELECT pronamespace FROM pg_proc WHERE oid = evtfoid))",

	/* Whether the version is the one that CREATE EXTENSION installs here. */
	"SELECT 'extension', quote_ident(extname), NULL,"
	" format('SCHEMA %s VERSION %L', extnamespace::regnamespace, extversion), NULL, NULL,"
	" CASE WHEN (extname, extversion) IN (SELECT name, default_version FROM pg_available_extensions())"
	"  THEN 'current' END FROM pg_extension WHERE extname <> 'pg_syncpool'"
	" UNION ALL SELECT 'default privileges', concat_ws(' ', CASE defaclobjtype WHEN 'r' THEN 'tables'"
	"   WHEN 'S' THEN 'sequences' WHEN 'f' THEN 'functions' WHEN 'T' THEN 'types'"
	"   WHEN 'n' THEN 'schemas' ELSE 'large objects' END, 'of', defaclrole::regrole,"
	"  'in ' || nullif(defaclnamespace, 0)::regnamespace::text), NULL,"
	" coalesce(@grants(defaclacl), 'none'), NULL, NULL, NULL FROM pg_default_acl",

	"SELECT 'publication', quote_ident(pubname), NULL, concat_ws(' ',"
	"  CASE WHEN puballtables THEN 'FOR ALL TABLES' END,"
	"  (SELECT 'FOR TABLE ' || string_agg(concat_ws(' ', prrelid::regclass,"
	"     @since(15, ('(' || @columns(prrelid, attnum = ANY (prattrs::int2[]), attname) || ')'), NULL),"
	"     @since(15, 'WHERE ' || pg_get_expr(prqual, prrelid), NULL)), ', '"
	"    ORDER BY replace(prrelid::regclass::text, '\"', '') COLLATE \"C\")"
	"   FROM pg_publication_rel WHERE prpubid = p.oid),"
	"  @since(15, 'FOR TABLES IN SCHEMA ' || @options(ARRAY(SELECT pnnspid::regnamespace::text"
	"   FROM pg_publication_namespace WHERE pnpubid = p.oid)), NULL), 'PUBLISH',"
	"  CASE WHEN pubinsert THEN 'INSERT' END, CASE WHEN pubupdate THEN 'UPDATE' END,"
	"  CASE WHEN pubdelete THEN 'DELETE' END, CASE WHEN pubtruncate THEN 'TRUNCATE' END,"
	"  CASE WHEN pubviaroot THEN 'VIA PARTITION ROOT' END), pubowner::regrole::text, NULL, NULL"
	" FROM pg_publication p",

	/*
	 * The two databases need not have the same name.  A migration fences one with
	 * a connection limit of 0 and default_transaction_read_only.
	 */
	"SELECT 'database', o, NULL, d, w, p, 'database' FROM pg_database, LATERAL (VALUES"
	"  ('encoding', pg_encoding_to_char(encoding)::text, NULL, NULL),"
	"  ('locale', concat_ws(' ', 'LC_COLLATE', quote_literal(datcollate), 'LC_CTYPE',"
	"    quote_literal(datctype), 'LOCALE ' || quote_literal("
	"     @since(17, datlocale, @since(15, daticulocale, NULL::text)))), NULL, NULL),"
	"  ('connection limit', datconnlimit::text, NULL, NULL),"
	"  ('access', 'DATABASE', datdba::regrole::text, @acl(datacl, 'd', datdba))) v(o, d, w, p)"
	" WHERE datname = current_database()"
	" UNION ALL SELECT 'setting', concat_ws(' ', n, 'for role ' || nullif(setrole, 0)::regrole::text,"
	"  CASE WHEN setdatabase = 0 THEN 'in all databases' END), nullif(setrole, 0)::regrole::text,"
	" CASE WHEN s ~* '(passw|secret|token|key|conninfo|://)' THEN @secret(v) ELSE v END,"
	" NULL, NULL, CASE WHEN setdatabase = 0 THEN 'cluster' ELSE 'database' END"
	" FROM pg_db_role_setting, unnest(setconfig) s,"
	" LATERAL (SELECT lower(split_part(s, '=', 1)), substr(s, strpos(s, '=') + 1)) x(n, v)"
	" WHERE setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))"
	" AND (setrole <> 0 OR n <> 'default_transaction_read_only')",

	/*
	 * A role is in use if it owns or was granted something in this database, has a
	 * setting or a session there, or is a member of such a role.  The one that we
	 * are connected as need not exist on the other server.
	 */
	"WITH RECURSIVE db AS (SELECT oid FROM pg_database WHERE datname = current_database()),"
	" used(role) AS (SELECT refobjid FROM pg_shdepend WHERE refclassid = 'pg_authid'::regclass"
	"   AND (dbid = (TABLE db) OR (classid = 'pg_database'::regclass AND objid = (TABLE db)))"
	"  UNION SELECT setrole FROM pg_db_role_setting WHERE setdatabase = (TABLE db)"
	"  UNION SELECT usesysid FROM pg_stat_activity WHERE datid = (TABLE db) AND usesysid >= 16384"
	"  UNION SELECT member FROM used, pg_auth_members WHERE roleid = role)"
	" SELECT 'role', quote_ident(rolname), NULL, concat_ws(' ',"
	"  CASE WHEN rolcanlogin THEN 'LOGIN' ELSE 'NOLOGIN' END,"
	"  CASE WHEN rolsuper THEN 'SUPERUSER' WHEN rolbypassrls THEN 'BYPASSRLS' END,"
	"  CASE WHEN NOT rolinherit THEN 'NOINHERIT' END,"
	"  'IN ROLE ' || @options(ARRAY(SELECT DISTINCT roleid::regrole::text FROM pg_auth_members"
	"   WHERE member = r.oid AND (roleid IN (TABLE used) OR roleid < 16384)))), NULL, NULL,"
	" CASE WHEN oid IN (TABLE used) AND rolname <> session_user THEN 'used' END"
	" FROM pg_roles r WHERE rolname !~ '^pg_'",
};

/* clang-format on */

typedef struct Versions
{
	int own;
	int older;
} Versions;

/*
 * Splits what follows an opening parenthesis at its commas, and returns what
 * follows the closing one.
 */
static const char *
read_arguments(const char *next, char **arguments)
{
	const char *start = next;
	bool quoted = false;
	int count = 0;

	for (int depth = 1; depth > 0; next++)
	{
		Assert(*next != '\0');
		quoted ^= *next == '\'';
		if (quoted)
			continue;
		depth += (*next == '(') - (*next == ')');
		if (depth == 0 || (depth == 1 && *next == ','))
		{
			Assert(count < MAX_ARGUMENTS);
			start += strspn(start, " ");
			arguments[count++] = pnstrdup(start, next - start);
			start = next + 1;
		}
	}
	return next;
}

static const char *
macro_body(const char *name, const char *first_argument, Versions versions)
{
	if (strcmp(name, "since") == 0 || strcmp(name, "both") == 0)
	{
		int version = strcmp(name, "since") == 0 ? versions.own : versions.older;

		return version / 10000 >= strtol(first_argument, NULL, 10) ? "$2" : "$3";
	}
	for (size_t i = 0; i < lengthof(macros); i++)
	{
		if (strcmp(macros[i].name, name) == 0)
			return macros[i].body;
	}
	elog(ERROR, "unknown macro \"%s\"", name);
}

static char *
substitute(const char *body, char *const *arguments)
{
	StringInfoData text;

	initStringInfo(&text);
	for (; *body; body++)
	{
		if (body[0] == '$' && body[1] >= '1' && body[1] < '1' + MAX_ARGUMENTS)
			appendStringInfoString(&text, arguments[*++body - '1']);
		else
			appendStringInfoChar(&text, *body);
	}
	return text.data;
}

static void
expand(StringInfo sql, const char *template, Versions versions)
{
	const char *macro;

	while ((macro = strchr(template, '@')) != NULL)
	{
		size_t length = strcspn(macro + 1, "(");
		char *arguments[MAX_ARGUMENTS] = {"", "", ""};

		appendBinaryStringInfo(sql, template, (int) (macro - template));
		template = read_arguments(macro + length + 2, arguments);
		expand(sql,
			   substitute(macro_body(pnstrdup(macro + 1, length), arguments[0], versions),
						  arguments),
			   versions);
	}
	appendStringInfoString(sql, template);
}

List *
syncpool_definition_queries(int version, int other_version)
{
	Versions versions = {version, Min(version, other_version)};
	List *queries = NIL;

	for (size_t i = 0; i < lengthof(templates); i++)
	{
		StringInfoData sql;

		initStringInfo(&sql);
		expand(&sql, templates[i], versions);
		queries = lappend(queries, sql.data);
	}
	return queries;
}
