/*
 * globals.c
 *	  What a dump of the schema lacks: roles, and the database itself with its
 *	  settings and privileges.
 *
 * pg_dumpall does not serve here.  It needs a superuser for passwords, and its
 * script would overwrite the attributes and passwords of the target's own roles.
 */
#include "postgres_fe.h"

#include "carry.h"

#define ROLE_NAME QUOTED("r.rolname")
#define GROUP_NAME QUOTED("g.rolname")
#define OWNER_NAME QUOTED("pg_get_userbyid(datdba)")
#define PARAMETER_NAME QUOTED("parname")
#define TABLESPACE_NAME QUOTED("spcname")
#define USER_ROLE "r.rolname !~ '^pg_'"

/* Rows of name, role (or null), whether it is for this database only, and value as SQL. */
static PGresult *
list_settings(Server *source)
{
	/* These lists are stored with their elements quoted like identifiers. */
	return query(source,
				 "SELECT name, rolname, setdatabase <> 0, CASE WHEN lower(name) IN ('search_path',"
				 "  'temp_tablespaces', 'session_preload_libraries', 'local_preload_libraries')"
				 " THEN coalesce((SELECT string_agg(quote_literal("
				 "   coalesce(replace(m[1], '\"\"', '\"'), lower(m[2]))), ', ')"
				 "  FROM regexp_matches(value, '\"((?:[^\"]|\"\")*)\"|([^,\"[:space:]]+)', 'g') m),"
				 "  '''''') ELSE quote_literal(value) END, value"
				 " FROM pg_db_role_setting LEFT JOIN pg_roles r ON r.oid = setrole,"
				 " unnest(setconfig) setting, split_part(setting, '=', 1) name,"
				 " substr(setting, length(name) + 2) value"
				 " WHERE setdatabase IN (0, " THIS_DATABASE ")");
}

static bool
knows_setting(Server *server, const char *name)
{
	return strchr(name, '.') ||
		   holds(server, "SELECT current_setting(%s, true) IS NOT NULL", literal(name));
}

static bool
may_read_passwords(Server *source)
{
	return holds(source, "SELECT has_table_privilege('pg_authid', 'SELECT')");
}

static void
check_locale(Server *source, Server *target, const char *column, SyncpoolFindings *findings)
{
	char *locale = ask(source, "SELECT %s FROM pg_database WHERE datname = current_database()",
					   column);
	PGresult *result = attempt(target, "SELECT set_config('lc_monetary', %s, true)",
							   literal(locale));

	if (failed(result))
		add_finding(findings, true,
					"Install it there, or create the target database yourself with another.",
					"the target lacks locale \"%s\", which is the source database's %s", locale,
					column);
	PQclear(result);
}

void
globals_check(Server *source, Server *target, SyncpoolFindings *findings)
{
	PGresult *settings = list_settings(source);

	for (int row = 0; row < PQntuples(settings); row++)
	{
		if (!knows_setting(target, PQgetvalue(settings, row, 0)))
			add_finding(findings, false, "It is left out.",
						"the target has no setting \"%s\", which is set for a role or the database",
						PQgetvalue(settings, row, 0));
	}
	PQclear(settings);

	if (!may_read_passwords(source))
		add_findings(findings, false,
					 "Only a superuser can read passwords.  Set them on the target with "
					 "\\password before the switchover.",
					 query(target,
						   "SELECT format('role \"%%s\" is created without a password', name)"
						   " FROM unnest(%s) name WHERE name NOT IN (SELECT rolname FROM pg_roles)",
						   column_array(query(source, "SELECT rolname FROM pg_roles"
													  " WHERE rolcanlogin ORDER BY 1"),
										0)));
	if (target->missing)
	{
		check_locale(source, target, "datcollate", findings);
		check_locale(source, target, "datctype", findings);
	}
}

/* The target is connected to another database, and stays so. */
void
globals_create_database(Server *source, Server *target)
{
	/* The columns differ between versions. */
	run(target, "CREATE DATABASE %s TEMPLATE template0 %s", identifier(target->dbname),
		ask(source, "SELECT concat_ws(' ', format('ENCODING %%L LC_COLLATE %%L LC_CTYPE %%L',"
					"  pg_encoding_to_char(encoding), datcollate, datctype),"
					" CASE j ->> 'datlocprovider'"
					"  WHEN 'i' THEN format('LOCALE_PROVIDER icu ICU_LOCALE %%L', locale)"
					"  WHEN 'b' THEN format('LOCALE_PROVIDER builtin BUILTIN_LOCALE %%L', locale)"
					"  ELSE 'LOCALE_PROVIDER libc' END,"
					" 'ICU_RULES ' || quote_literal(j ->> 'daticurules'),"
					" (SELECT 'TABLESPACE ' || " TABLESPACE_NAME " FROM pg_tablespace"
					"  WHERE oid = dattablespace AND spcname <> 'pg_default'))"
					" FROM pg_database d, to_jsonb(d) j,"
					" coalesce(j ->> 'datlocale', j ->> 'daticulocale') locale"
					" WHERE datname = current_database()"));
}

/* Runs on the target the statements that a query on the source has produced. */
static void
run_all(Server *target, PGresult *statements)
{
	for (int row = 0; row < PQntuples(statements); row++)
		run(target, "%s", PQgetvalue(statements, row, 0));
	PQclear(statements);
}

/* A role that the target has already keeps its attributes and its password. */
void
globals_copy_roles(Server *source, Server *target)
{
	bool passwords = may_read_passwords(source);

	run_all(
		target,
		query(source,
			  "SELECT concat_ws(' ', 'CREATE ROLE', " ROLE_NAME ","
			  " CASE WHEN rolsuper THEN 'SUPERUSER' END,"
			  " CASE WHEN NOT rolinherit THEN 'NOINHERIT' END,"
			  " CASE WHEN rolcreaterole THEN 'CREATEROLE' END,"
			  " CASE WHEN rolcreatedb THEN 'CREATEDB' END,"
			  " CASE WHEN rolcanlogin THEN 'LOGIN' END,"
			  " CASE WHEN rolreplication THEN 'REPLICATION' END,"
			  " CASE WHEN rolbypassrls THEN 'BYPASSRLS' END, 'CONNECTION LIMIT', rolconnlimit,"
			  " 'PASSWORD ' || quote_literal(%s), 'VALID UNTIL ' || quote_literal(rolvaliduntil),"
			  " '; COMMENT ON ROLE', " ROLE_NAME ", 'IS',"
			  " quote_nullable(shobj_description(r.oid, 'pg_authid')))"
			  " FROM %s r WHERE " USER_ROLE " AND rolname <> ALL (%s)",
			  passwords ? "rolpassword" : "NULL", passwords ? "pg_authid" : "pg_roles",
			  column_array(query(target, "SELECT rolname FROM pg_roles"), 0)));

	/* From 16 on there is a row for each grantor, with more options. */
	run_all(target,
			query(source, "SELECT 'GRANT ' || " GROUP_NAME " || ' TO ' || " ROLE_NAME
						  " || coalesce(' WITH ' || nullif(concat_ws(', ',"
						  "  CASE WHEN bool_or(admin_option) THEN 'ADMIN OPTION' END,"
						  "  'INHERIT ' || bool_or((to_jsonb(m) ->> 'inherit_option')::bool),"
						  "  'SET ' || bool_or((to_jsonb(m) ->> 'set_option')::bool)), ''), '')"
						  " FROM pg_auth_members m JOIN pg_roles g ON g.oid = roleid"
						  " JOIN pg_roles r ON r.oid = member AND " USER_ROLE
						  " GROUP BY g.rolname, r.rolname"));

	if (source->db.version >= 150000)
		run_all(target,
				query(source,
					  "SELECT format('GRANT %%s ON PARAMETER %%s TO %%s%%s', privilege_type,"
					  " " PARAMETER_NAME ", " GRANTEE ", " GRANT_OPTION ")"
					  " FROM pg_parameter_acl, aclexplode(paracl) WHERE grantee <> 10"));
}

static void
copy_settings(Server *source, Server *target)
{
	PGresult *settings = list_settings(source);

	target->state.open_read_only = NULL;
	for (int row = 0; row < PQntuples(settings); row++)
	{
		const char *name = PQgetvalue(settings, row, 0);
		char *role = field(settings, row, 1);
		bool in_database = is_true(settings, row, 2);

		/* This one is part of the fence, and takes effect when that is lifted. */
		if (!role && in_database && strcmp(name, "default_transaction_read_only") == 0)
			target->state.open_read_only = field(settings, row, 4);
		else if (knows_setting(target, name))
			run(target, "ALTER ROLE %s %s %s SET %s = %s", role ? identifier(role) : "ALL",
				in_database ? "IN DATABASE" : "", in_database ? identifier(target->dbname) : "",
				identifier(name), PQgetvalue(settings, row, 3));
	}
	PQclear(settings);
}

static void
copy_database_properties(Server *source, Server *target)
{
	target->state.open_limit = atoi(
		ask(source, "SELECT datconnlimit FROM pg_database WHERE datname = current_database()"));
	run(target, "%s",
		ask(source,
			"SELECT format('ALTER DATABASE %%1$s OWNER TO %%2$s; COMMENT ON DATABASE %%1$s IS %%3$L;',"
			"  name, owner, shobj_description(d.oid, 'pg_database'))"
			" || CASE WHEN datacl IS NULL THEN '' ELSE"
			"  format('REVOKE ALL ON DATABASE %%s FROM PUBLIC, %%s CASCADE;', name, owner) END"
			" || (SELECT coalesce(string_agg(format('GRANT %%s ON DATABASE %%s TO %%s%%s;',"
			"  privilege_type, name, " GRANTEE ", " GRANT_OPTION
			"), ''), '') FROM aclexplode(datacl))"
			" FROM pg_database d, LATERAL (SELECT %s::text, " OWNER_NAME ")"
			" v (name, owner) WHERE datname = current_database()",
			literal(identifier(target->dbname))));
}

/* The target must be fenced. */
void
globals_copy(Server *source, Server *target)
{
	run(target, "BEGIN;" STOP_LOGGING);
	globals_copy_roles(source, target);
	copy_database_properties(source, target);
	copy_settings(source, target);
	state_save(target);
	run(target, "COMMIT");
}
