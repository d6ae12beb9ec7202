/*
 * connect.c
 *	  Connections, and the connection strings that we hand to others.
 *
 * Behind a connection pooler, a backend that we set up may serve the application
 * next.  A pooler gives a replication connection a backend of its own, and a WAL
 * sender takes SQL, so there we use one.  We set nothing before we know.
 */
#include "postgres_fe.h"

#include <unistd.h>

#include "common/string.h"

#include "common/settings.h"

#include "cli.h"

#define CONNECT_TIMEOUT "20"

#define WRITABLE "-c default_transaction_read_only=off"

/*
 * The ways into a database, in the order in which we try them.  The later ones
 * get past our own fence: its read-only default fails target_session_attrs and a
 * login trigger that writes, and its connection limit admits only superusers
 * and WAL senders.
 */
enum
{
	ROUTE_PLAIN,
	ROUTE_NO_TRIGGERS,
	ROUTE_WRITABLE,
	ROUTE_WAL_SENDER,
	ROUTE_WRITABLE_WAL_SENDER,
	ROUTE_COUNT
};

static const struct
{
	const char *options;
	bool replication;
} routes[ROUTE_COUNT] = {
	[ROUTE_NO_TRIGGERS] = {WRITABLE " -c session_replication_role=replica -c role=none", false},
	[ROUTE_WRITABLE] = {WRITABLE, false},
	[ROUTE_WAL_SENDER] = {NULL, true},
	[ROUTE_WRITABLE_WAL_SENDER] = {WRITABLE, true},
};

static const char *
option_value(const PQconninfoOption *parsed, const char *keyword)
{
	for (; parsed && parsed->keyword; parsed++)
	{
		if (strcmp(parsed->keyword, keyword) == 0)
			return parsed->val && parsed->val[0] ? parsed->val : NULL;
	}
	return NULL;
}

/* Whether the string chooses a database, itself or through a service that has one. */
bool
names_database(const char *conninfo)
{
	PQconninfoOption *parsed = PQconninfoParse(conninfo, NULL);
	const char *service = option_value(parsed, "service");
	char *former = getenv("PGSERVICE") ? pg_strdup(getenv("PGSERVICE")) : NULL;
	char *database = getenv("PGDATABASE") ? pg_strdup(getenv("PGDATABASE")) : NULL;
	bool named;

	if (!service || option_value(parsed, "dbname"))
		return option_value(parsed, "dbname") != NULL;

	/* Without connecting, libpq reads a service only as part of its defaults. */
	setenv("PGSERVICE", service, true);
	unsetenv("PGDATABASE");
	named = option_value(PQconndefaults(), "dbname") != NULL;
	unsetenv("PGSERVICE");
	if (former)
		setenv("PGSERVICE", former, true);
	if (database)
		setenv("PGDATABASE", database, true);
	return named;
}

static PGconn *
open_connection(Server *server, const char *dbname, int route)
{
	for (;;)
	{
		/* Only the first "dbname" is taken for a connection string.  Later entries win. */
		const char *keywords[] = {
			"connect_timeout",			 "dbname", "dbname", "password", "options", "replication",
			"fallback_application_name", NULL};
		const char *values[] = {getenv("PGCONNECT_TIMEOUT") ? NULL : CONNECT_TIMEOUT,
								server->conninfo[0] ? server->conninfo : "dbname=''",
								dbname,
								server->password,
								routes[route].options,
								routes[route].replication ? "database" : "off",
								"pg_syncpool",
								NULL};
		PGconn *conn = PQconnectdbParams(keywords, values, true);

		if (!conn)
			fail("out of memory");
		if (PQstatus(conn) == CONNECTION_OK || !PQconnectionNeedsPassword(conn) ||
			server->password || options.no_password || !isatty(STDIN_FILENO))
			return conn;
		server->password = simple_prompt(psprintf("Password for user %s on the %s: ", PQuser(conn),
												  server->db.label),
										 false);
		PQfinish(conn);
	}
}

static bool
try_route(Server *server, const char *dbname, int route)
{
	PQfinish(server->conn);
	server->conn = open_connection(server, dbname, route);
	server->route = route;
	return PQstatus(server->conn) == CONNECTION_OK && PQsetnonblocking(server->conn, true) == 0;
}

static bool
is_pooled(Server *server)
{
	return !routes[server->route].replication &&
		   atoi(ask(server, "SELECT pg_catalog.pg_backend_pid()")) != PQbackendPID(server->conn);
}

/* Gives the session our settings, and this encoding or else its database's. */
static void
apply_settings(Server *server, const char *client_encoding)
{
	SyncpoolResult *session;
	StringInfoData settings;

	initStringInfo(&settings);
	syncpool_append_settings(&settings, ~0, server->db.version);
	session = select_rows(server,
						  "SET statement_timeout = 0; SET search_path = '';"
						  "SELECT count(set_config(name, value, false))"
						  " FROM (VALUES %s) s (name, value); %s",
						  settings.data + 1,
						  sql_of(server, "program/session", "client_encoding", client_encoding));
	server->pid = (int) syncpool_get_int(session, 0, "pid");
	server->superuser = syncpool_get_bool(session, 0, "superuser");
	server->identity = syncpool_get(session, 0, "identity");
	server->last_crash = syncpool_get(session, 0, "last_crash");
}

static void
set_up_session(Server *server, const char *dbname)
{
	server->pooled |= is_pooled(server);
	if (server->pooled && !routes[server->route].replication &&
		!try_route(server, dbname, ROUTE_WAL_SENDER))
		refuse("Connect to the server itself, or through PgBouncer 1.23 or later as a role with "
			   "REPLICATION.",
			   "the %s is behind a connection pooler that gives us no session of our own: %s",
			   server->db.label, PQerrorMessage(server->conn));

	/* The database or the role may set a lesser role, which RESET ROLE would go back to. */
	if (server->route == ROUTE_PLAIN &&
		strcmp(PQparameterStatus(server->conn, "is_superuser"), "on") != 0 &&
		holds(
			server,
			"SELECT rolsuper FROM pg_catalog.pg_roles WHERE rolname OPERATOR(pg_catalog.=) session_user") &&
		!try_route(server, dbname, ROUTE_NO_TRIGGERS))
		fail("could not connect to the %s: %s", server->db.label, PQerrorMessage(server->conn));

	server->db.version = PQserverVersion(server->conn);
	if (server->db.version < SYNCPOOL_OLDEST_PUBLISHER)
		refuse("The source must be PostgreSQL 12 or later, and the target 15 or later.",
			   "the %s is PostgreSQL %s", server->db.label,
			   PQparameterStatus(server->conn, "server_version"));
	apply_settings(server, NULL);
}

static bool
is_running(const Server *server)
{
	const char *keywords[] = {"connect_timeout", "dbname", "dbname", "target_session_attrs", NULL};
	const char *values[] = {CONNECT_TIMEOUT, server->conninfo[0] ? server->conninfo : "dbname=''",
							server->dbname, "any", NULL};

	return PQpingParams(keywords, values, true) == PQPING_OK;
}

/* Connects to another database of the server, and says whether ours does not exist. */
static bool
connect_beside(Server *server)
{
	const char *other = try_route(server, "postgres", ROUTE_PLAIN) ? "postgres" : "template1";

	if (PQstatus(server->conn) != CONNECTION_OK && !try_route(server, other, ROUTE_PLAIN))
		return false;
	set_up_session(server, other);
	return !holds(server, "SELECT true FROM pg_database WHERE datname = %s",
				  literal(server->dbname));
}

/* Sets conn, dbname, version, superuser and missing, or gives up. */
void
server_connect(Server *server, bool may_be_missing)
{
	char *message = NULL;

	query_set_callbacks(server);
	server->missing = server->locked_out = false;
	server->conn = NULL;
	for (int route = 0; route < ROUTE_COUNT; route++)
	{
		bool connected = try_route(server, server->dbname, route);

		if (PQdb(server->conn))
			server->dbname = pg_strdup(PQdb(server->conn));
		if (connected)
		{
			set_up_session(server, server->dbname);
			return;
		}
		if (route > 0)
			continue;
		message = pg_strdup(PQerrorMessage(server->conn));
		if (PQconnectionNeedsPassword(server->conn) || !is_running(server))
			break;
		if (may_be_missing && server->dbname && (server->missing = connect_beside(server)))
			return;
	}

	/* Only the catalogs that all databases share are left to a role that the fence keeps out. */
	if (options.command == COMMAND_STATUS && server->dbname && !connect_beside(server) &&
		PQstatus(server->conn) == CONNECTION_OK)
		server->locked_out = holds(server,
								   "SELECT datconnlimit = 0 FROM pg_database WHERE datname = %s",
								   literal(server->dbname));
	if (!server->locked_out)
		fail("could not connect to the %s: %s", server->db.label, message);
}

/* A second connection to the same database, with a copy of the state. */
Server *
server_connect_again(const Server *server)
{
	Server *again = pg_malloc(sizeof(Server));
	const char *encoding = PQparameterStatus(server->conn, "client_encoding");

	*again = *server;
	again->conn = NULL;

	/* A fence may have been raised since we found our way in. */
	if (try_route(again, server->dbname, server->route))
		apply_settings(again, encoding);
	else
	{
		server_disconnect(again);
		server_connect(again, false);
		run(again, "SET client_encoding = %s", literal(encoding));
	}
	return again;
}

/* Text passes through us unconverted, in the source's encoding. */
void
match_encoding(const Server *source, Server *target)
{
	const char *encoding = PQparameterStatus(source->conn, "server_encoding");

	if (strcmp(encoding, PQparameterStatus(target->conn, "client_encoding")) != 0)
		run(target, "SET client_encoding = %s", literal(encoding));
}

void
server_disconnect(Server *server)
{
	PQfinish(server->conn);
	server->conn = NULL;
}

/* Why this role cannot open a replication connection, or NULL. */
char *
replication_problem(Server *server)
{
	PGconn *conn = open_connection(server, server->dbname,
								   routes[server->route].options ? ROUTE_WRITABLE_WAL_SENDER :
																   ROUTE_WAL_SENDER);
	char *problem = PQstatus(conn) == CONNECTION_OK ? NULL : pg_strdup(PQerrorMessage(conn));

	PQfinish(conn);
	return problem;
}

/* Such an option need not be passed on, and an older libpq may not know it. */
static bool
is_default(const PQconninfoOption *parsed, const char *keyword)
{
	while (parsed->keyword && strcmp(parsed->keyword, keyword) != 0)
		parsed++;
	return parsed->val && parsed->compiled && strcmp(parsed->val, parsed->compiled) == 0;
}

/*
 * How the other server connects to this one: as we did, but with what came
 * from the environment and from service and password files spelled out.  The
 * options in server->address take precedence.  The result may hold a password.
 */
char *
conninfo_for_peer(const Server *server)
{
	static const char *const inherited[] = {
		"host",	   "hostaddr",		  "port",		  "dbname",		 "user",
		"sslmode", "sslcert",		  "sslkey",		  "sslpassword", "sslrootcert",
		"sslcrl",  "channel_binding", "require_auth", "gssencmode",	 "ssl_min_protocol_version"};
	PQconninfoOption *ours = PQconninfo(server->conn);
	PQconninfoOption *given = server->address ? PQconninfoParse(server->address, NULL) : NULL;
	bool moved = option_value(given, "host") || option_value(given, "hostaddr");
	StringInfoData conninfo;

	initStringInfo(&conninfo);
	for (size_t i = 0; i < lengthof(inherited) && !option_value(given, "service"); i++)
	{
		const char *keyword = inherited[i];
		const char *value = option_value(ours, keyword);

		/* Of several hosts, only the one that we reached has the slot. */
		if (strcmp(keyword, "host") == 0)
			value = moved ? NULL : PQhost(server->conn);
		else if (strcmp(keyword, "hostaddr") == 0)
			value = moved || !value ? NULL : PQhostaddr(server->conn);
		else if (strcmp(keyword, "port") == 0)
			value = PQport(server->conn);
		else if (is_default(ours, keyword))
			continue;
		if (!option_value(given, keyword))
			append_option(&conninfo, keyword, value);
	}
	if (!option_value(given, "password") && !option_value(given, "passfile") &&
		!option_value(given, "service") && !option_value(given, "user"))
		append_option(&conninfo, "password", PQpass(server->conn));
	for (PQconninfoOption *option = given; option && option->keyword; option++)
		append_option(&conninfo, option->keyword, option->val);
	PQconninfoFree(ours);
	PQconninfoFree(given);
	return conninfo.data;
}
