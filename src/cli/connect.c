/*
 * connect.c
 *	  Connections, and the connection strings that we hand to others.
 */
#include "postgres_fe.h"

#include <unistd.h>

#include "common/string.h"

#include "cli.h"

/* Whatever the database or the role sets, values must read back the same on the other server. */
#define SESSION_SETTINGS \
	"SET search_path = ''; SET default_transaction_read_only = off;" \
	"SET default_transaction_isolation = 'read committed'; SET synchronous_commit = on;" \
	"SET statement_timeout = 0; SET lock_timeout = 0; SET idle_session_timeout = 0;" \
	"SET idle_in_transaction_session_timeout = 0; SET client_min_messages = error;" \
	"SET standard_conforming_strings = on; SET quote_all_identifiers = off;" \
	"SET row_security = off; SET DateStyle = ISO; SET IntervalStyle = postgres;" \
	"SET extra_float_digits = 3; SET bytea_output = hex; SET xmloption = content;" \
	"SET array_nulls = on; SET jit = off; SET tcp_keepalives_idle = 30;" \
	"SET tcp_keepalives_interval = 10;" \
	"SELECT pg_catalog.set_config(name, '0', false) FROM pg_catalog.pg_settings" \
	" WHERE name = 'transaction_timeout'"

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

/* Whether the string chooses a database, itself or through a service. */
bool
names_database(const char *conninfo)
{
	PQconninfoOption *parsed = PQconninfoParse(conninfo, NULL);

	return option_value(parsed, "dbname") || option_value(parsed, "service");
}

static PGconn *
open_connection(Server *server, const char *dbname, bool replication)
{
	for (;;)
	{
		/* Only the first "dbname" is taken for a connection string. */
		const char *keywords[] = {
			"dbname", "dbname", "password", "replication", "fallback_application_name", NULL};
		const char *values[] = {server->conninfo[0] ? server->conninfo : "dbname=''",
								dbname,
								server->password,
								replication ? "database" : "off",
								"pg_syncpool",
								NULL};
		PGconn *conn = PQconnectdbParams(keywords, values, true);

		if (!conn)
			fail("out of memory");
		if (PQstatus(conn) == CONNECTION_OK || !PQconnectionNeedsPassword(conn) ||
			server->password || options.no_password || !isatty(STDIN_FILENO))
			return conn;
		server->password =
			simple_prompt(psprintf("Password for user %s on the %s: ", PQuser(conn), server->label),
						  false);
		PQfinish(conn);
	}
}

static void
set_up_session(Server *server)
{
	server->version = PQserverVersion(server->conn);
	if (server->version < 140000)
		refuse("The source must be PostgreSQL 14 or later, and the target 15 or later.",
			   "the %s is PostgreSQL %s", server->label,
			   PQparameterStatus(server->conn, "server_version"));

	PQsetnonblocking(server->conn, true);
	run(server, "SET client_encoding = '%s'", PQparameterStatus(server->conn, "server_encoding"));
	run(server, SESSION_SETTINGS);
	server->superuser = holds(server, "SELECT current_setting('is_superuser')::bool");

	/* Keep the application's triggers, event triggers too, out of our work. */
	if (server->superuser)
		run(server, "SET session_replication_role = replica");

	/* If we are killed, free our lock even in mid-statement.  Not every platform can. */
	PQclear(attempt(server, "SET client_connection_check_interval = '1s'"));
}

/* Connects to another database of the server if ours does not exist. */
static bool
connect_beside(Server *server)
{
	static const char *const maintenance[] = {"postgres", "template1"};

	for (size_t i = 0; i < lengthof(maintenance); i++)
	{
		PQfinish(server->conn);
		server->conn = open_connection(server, maintenance[i], false);
		if (PQstatus(server->conn) != CONNECTION_OK)
			continue;
		set_up_session(server);
		return !holds(server, "SELECT true FROM pg_database WHERE datname = %s",
					  literal(server->dbname));
	}
	return false;
}

/* Sets conn, dbname, version, superuser and missing, or gives up. */
void
server_connect(Server *server, bool may_be_missing)
{
	char *message;

	server->missing = false;
	server->conn = open_connection(server, server->dbname, false);
	if (PQdb(server->conn))
		server->dbname = pg_strdup(PQdb(server->conn));
	if (PQstatus(server->conn) == CONNECTION_OK)
	{
		set_up_session(server);
		return;
	}
	message = pg_strdup(PQerrorMessage(server->conn));
	if (PQping(conninfo_for_program(server)) == PQPING_OK)
	{
		/* Our own fence may be in the way; it lets a WAL sender through. */
		PQfinish(server->conn);
		server->conn = open_connection(server, server->dbname, true);
		if (PQstatus(server->conn) == CONNECTION_OK)
		{
			set_up_session(server);
			if (holds(server, "SELECT datconnlimit = 0 FROM pg_database"
							  " WHERE datname = current_database()"))
				return;
		}
		else if (may_be_missing && server->dbname && connect_beside(server))
		{
			server->missing = true;
			return;
		}
	}
	fail("could not connect to the %s: %s", server->label, message);
}

/* Text passes through us unconverted, in the source's encoding. */
void
match_encoding(const Server *source, Server *target)
{
	run(target, "SET client_encoding = '%s'", PQparameterStatus(source->conn, "server_encoding"));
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
	PGconn *conn = open_connection(server, server->dbname, true);
	char *problem = PQstatus(conn) == CONNECTION_OK ? NULL : pg_strdup(PQerrorMessage(conn));

	PQfinish(conn);
	return problem;
}

/*
 * How the other server connects to this one: as we did, but with what came
 * from the environment and from service and password files spelled out.  The
 * options in server->address take precedence.  The result may hold a password.
 */
char *
conninfo_for_peer(const Server *server)
{
	static const char *const inherited[] = {"host",		   "hostaddr", "port",
											"dbname",	   "user",	   "sslmode",
											"sslcert",	   "sslkey",   "sslpassword",
											"sslrootcert", "sslcrl",   "channel_binding"};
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

/* For the command line of a program that inherits our environment: without any secret. */
char *
conninfo_for_program(const Server *server)
{
	PQconninfoOption *given = PQconninfoParse(server->conninfo, NULL);
	StringInfoData conninfo;

	initStringInfo(&conninfo);
	for (PQconninfoOption *option = given; option && option->keyword; option++)
	{
		if (strcmp(option->dispchar, "*") != 0 && strcmp(option->keyword, "dbname") != 0)
			append_option(&conninfo, option->keyword, option->val);
	}
	append_option(&conninfo, "dbname", server->dbname);
	PQconninfoFree(given);
	return conninfo.data;
}
