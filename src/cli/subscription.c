/*
 * subscription.c
 *	  Our subscription on either server, and its slot on the other.
 *
 * Slots are created and dropped through our own connection, never by the
 * subscription, so that either half can be removed without the other.
 */
#include "postgres_fe.h"

#include "common/settings.h"
#include "common/string.h"

#include "follow.h"
#include "replication.h"
#include "secret.h"

#define DROP_TRIES 1000
#define RECONNECT_SECONDS 12
#define TRIAL "pg_syncpool_connection_test"

/* A publication that exists for a moment; see subscription_create(). */
#define SAMPLE "syncpool_sample"

#define OURS "subname = %s AND subdbid = " THIS_DATABASE

bool
subscription_exists(Server *server)
{
	return holds(server, "SELECT true FROM pg_subscription WHERE " OURS,
				 literal(server->subscription));
}

bool
subscription_enabled(Server *server)
{
	return holds(server, "SELECT subenabled FROM pg_subscription WHERE " OURS,
				 literal(server->subscription));
}

bool
slot_exists(Server *server)
{
	return holds(server,
				 "SELECT true FROM pg_replication_slots"
				 " WHERE slot_name = %s AND database = current_database()",
				 literal(server->publication));
}

static const char *
value_in(const PQconninfoOption *parsed, const char *keyword)
{
	for (; parsed && parsed->keyword; parsed++)
	{
		if (strcmp(parsed->keyword, keyword) == 0 && parsed->val)
			return parsed->val;
	}
	return "";
}

/* A connection string with one option replaced. */
static char *
with_option(const PQconninfoOption *parsed, const char *keyword, const char *value)
{
	StringInfoData conninfo;

	initStringInfo(&conninfo);
	for (; parsed->keyword; parsed++)
		append_option(&conninfo, parsed->keyword,
					  strcmp(parsed->keyword, keyword) == 0 ? value : parsed->val);
	return conninfo.data;
}

/* lc_monetary as a new session of our role has it, or NULL if no value depends on it. */
static char *
monetary_locale(Server *server)
{
	char *sql = psprintf("SELECT value FROM (%s) s WHERE has_money",
						 sql_of(server, "facts/settings"));
	Server *fresh = server_connect_again(server);
	char *locale = ask(fresh, "%s", sql);

	server_disconnect(fresh);
	return locale;
}

/*
 * The publisher must print values as the apply worker reads them, whatever its
 * role and database set.  From 15 on the worker sees to that, except for money,
 * for which the rule book has checked the way there.
 *
 * The worker does not answer while it replays a schema change, which may take hours.
 * A WAL sender that gave up on it would have it start the same change over for ever.
 * A pooler does not let us say so.
 */
static char *
subscription_conninfo(Server *subscriber, const Server *publisher)
{
	char *conninfo = conninfo_for_peer(publisher);
	PQconninfoOption *parsed = PQconninfoParse(conninfo, NULL);
	char *settings = pg_strdup(value_in(parsed, "options"));
	char *locale;

	if (!parsed || !(subscriber->is_source || subscriber->state.following))
		return conninfo;
	if (subscriber->state.following && !publisher->pooled)
		settings = psprintf("%s -c wal_sender_timeout=0 -c tcp_keepalives_idle=30"
							" -c tcp_keepalives_interval=10",
							settings);
	for (const SyncpoolSetting *setting = syncpool_settings; setting->name; setting++)
	{
		if (setting->group == SYNCPOOL_SET_OUTPUT && subscriber->db.version < 150000)
			settings = psprintf("%s -c %s=%s", settings, setting->name, setting->value);
	}
	if (subscriber->is_source && (locale = monetary_locale(subscriber)) != NULL)
		settings = psprintf("%s -c lc_monetary=%s", settings, locale);
	return with_option(parsed, "options", settings);
}

/*
 * Begins a transaction, and runs a statement that holds a connection string.
 * Returns its error, or NULL; or refuses if the server would record the password.
 */
static char *
attempt_secretly(Server *subscriber, const char *conninfo, const char *statement)
{
	PQconninfoOption *parsed = PQconninfoParse(conninfo, NULL);
	char *recording = secret_begin(subscriber);
	SyncpoolResult *failures;

	if (recording && (value_in(parsed, "password")[0] || value_in(parsed, "sslpassword")[0]))
	{
		run(subscriber, "ROLLBACK");
		refuse(secret_hint(subscriber, recording),
			   "the %s would record the password of its subscription, because of %s",
			   subscriber->db.label, recording);
	}
	failures = secret_run(subscriber, &statement, 1);
	return failures->count > 0 ? syncpool_get(failures, 0, "error") : NULL;
}

/* Without streaming, the apply worker has applied all that it has received; see activity.c. */
static char *
create_sql(const Server *subscriber, const char *name, const char *conninfo,
		   const char *publication, const char *with)
{
	bool may_stream = syncpool_version_has(subscriber->db.version, SYNCPOOL_SUBSCRIPTION_STREAMING);

	return psprintf("CREATE SUBSCRIPTION %s CONNECTION %s PUBLICATION %s"
					" WITH (enabled = false, create_slot = false, %s%s)",
					identifier(name), literal(conninfo), identifier(publication), with,
					may_stream ? ", streaming = off" : "");
}

static char *
attempt_create(Server *subscriber, const Server *publisher, const char *publication,
			   const char *with)
{
	char *conninfo = subscription_conninfo(subscriber, publisher);

	return attempt_secretly(subscriber, conninfo,
							create_sql(subscriber, subscriber->subscription, conninfo, publication,
									   with));
}

/* Has the subscriber connect, in a transaction that is rolled back.  Returns the error, or NULL. */
static char *
try_conninfo(Server *subscriber, const char *conninfo)
{
	char *error =
		attempt_secretly(subscriber, conninfo,
						 create_sql(subscriber, TRIAL, conninfo, TRIAL, "copy_data = false"));

	run(subscriber, "ROLLBACK");
	return error;
}

static const char *
route_hint(const Server *subscriber, const Server *publisher)
{
	return psprintf("Check pg_hba.conf on the %s.  If the %s reaches it by another address than "
					"you do, give that with --%s-from-%s.",
					publisher->db.label, subscriber->db.label, publisher->db.label,
					subscriber->db.label);
}

void
subscription_check_route(Server *subscriber, Server *publisher, SyncpoolFindings *findings)
{
	char *error;

	if (subscription_exists(subscriber))
		return;
	error = try_conninfo(subscriber, subscription_conninfo(subscriber, publisher));
	if (error)
		add_finding(findings, true, route_hint(subscriber, publisher),
					"the %s cannot subscribe to the %s: %s", subscriber->db.label,
					publisher->db.label, error);
}

/* Creates it without connecting or locking, with these rows of a table's name and its state. */
static void
create_with_tables(Server *subscriber, Server *publisher, const char *rows)
{
	char *error = attempt_create(subscriber, publisher, publisher->publication, "connect = false");

	if (error)
		fail("could not create the subscription on the %s: %s", subscriber->db.label, error);
	run(subscriber,
		"INSERT INTO pg_subscription_rel SELECT oid, name::regclass, state::\"char\","
		" CASE state WHEN 'r' THEN '0/0'::pg_lsn END"
		" FROM pg_subscription, (VALUES %s) t (name, state) WHERE " OURS "; COMMIT",
		rows, literal(subscriber->subscription));
}

/*
 * Creates it disabled, and without its slot.  CREATE SUBSCRIPTION locks all of its tables.
 * If there is no room for that, it is only tried with one, to see where the connection leads.
 */
void
subscription_create(Server *subscriber, Server *publisher, bool copy_data)
{
	SyncpoolResult *tables = fetch(publisher, "program/published_rows", "state",
								   copy_data ? "i" : "r");
	bool is_trial = subscriber->superuser && tables->count > 0 &&
					tables->count > syncpool_get_int(fetch(subscriber, "program/stage"), 0, "room");
	char *error;

	if (is_trial)
		run(publisher,
			"DROP PUBLICATION IF EXISTS " SAMPLE ";"
			"CREATE PUBLICATION " SAMPLE " FOR TABLE ONLY %s WITH (publish = '')",
			syncpool_get(tables, 0, "name"));
	error = attempt_create(subscriber, publisher, is_trial ? SAMPLE : publisher->publication,
						   copy_data ? "copy_data = true" : "copy_data = false");

	/* In two steps, for the reason given in finish.c. */
	if (is_trial)
	{
		PQclear(attempt(publisher, "ALTER PUBLICATION " SAMPLE " DROP TABLE ONLY %s",
						syncpool_get(tables, 0, "name")));
		run(publisher, "DROP PUBLICATION " SAMPLE);
	}
	if (error)
		stop_with_hint(EXIT_FAILURE, route_hint(subscriber, publisher),
					   "could not create the subscription on the %s: %s", subscriber->db.label,
					   error);

	/* An address such as localhost may lead the subscriber to some other server. */
	if (!holds(subscriber,
			   "SELECT count(*) = %d FROM pg_subscription_rel JOIN pg_subscription s"
			   " ON s.oid = srsubid WHERE " OURS,
			   is_trial ? 1 : tables->count, literal(subscriber->subscription)))
		stop_with_hint(EXIT_FAILURE, route_hint(subscriber, publisher),
					   "the %s has reached another database than the %s", subscriber->db.label,
					   publisher->db.label);
	run(subscriber, is_trial ? "ROLLBACK" : "COMMIT");
	if (is_trial)
		create_with_tables(subscriber, publisher, join_column(tables, "row", ","));
}

/*
 * Likewise, for the tables that were published when the slot was created.  The stream
 * brings the schema changes since then, so the publication may have others by now.
 */
void
subscription_create_for(Server *subscriber, Server *publisher, const Tables *tables)
{
	StringInfoData rows;

	initStringInfo(&rows);
	appendStringInfoString(&rows, "('" CHANGES_TABLE "', 'r')");
	for (const Table *table = tables->items; table < tables->items + tables->count; table++)
	{
		if (table->published)
			appendStringInfo(&rows, ", (%s, 'i')", literal(table->name));
	}
	create_with_tables(subscriber, publisher, rows.data);
}

/* Whether it has just those of the publisher's tables that can be published. */
bool
subscription_is_current(Server *subscriber, const Tables *tables)
{
	SyncpoolResult *subscribed = fetch(subscriber, "program/subscribed");
	int count = 0;

	for (const Table *table = tables->items; table < tables->items + tables->count; table++)
	{
		if (!table->published && table->obstacle)
			continue;
		if (!members_include(subscriber, table) ||
			syncpool_find_row(subscribed, "name", table->name) < 0)
			return false;
		count++;
	}
	return count == subscribed->count;
}

static bool
is_disconnected(Server *server)
{
	return holds(server,
				 "SELECT subenabled AND NOT EXISTS (SELECT FROM pg_stat_subscription"
				 " WHERE subid = oid AND relid IS NULL AND received_lsn IS NOT NULL)"
				 " FROM pg_subscription WHERE " OURS,
				 literal(server->subscription));
}

/* The extension remembers an error of the apply worker for a moment after it has recovered. */
static bool
has_error(Server *server)
{
	return holds(server, "SELECT to_regclass('syncpool.progress') IS NOT NULL") &&
		   holds(server, "SELECT last_error IS NOT NULL FROM syncpool.get_status(%s)",
				 literal(server->subscription));
}

/* After a change that may have mended a failing apply worker, waits for its next try. */
void
subscription_await(Server *server)
{
	double until = now() + RECONNECT_SECONDS;

	while (subscription_enabled(server) && (is_disconnected(server) || has_error(server)) &&
		   now() < until)
		pause_ms(20);
}

/*
 * The connection string that our subscription should have now, or NULL if it stays.
 * Only the password or lc_monetary is replaced, unless the user has given the address again.
 */
static char *
current_conninfo(Server *subscriber, Server *publisher)
{
	const char *password = PQconnectionUsedPassword(publisher->conn) ? PQpass(publisher->conn) : "";
	PQconninfoOption *stored;
	char *text;

	if ((!publisher->address && !password[0] && !subscriber->is_source) ||
		!subscription_exists(subscriber))
		return NULL;

	/* Only a superuser can read it.  One that does not work has nothing to lose. */
	if (!subscriber->superuser)
		return (publisher->address || password[0]) && is_disconnected(subscriber) ?
				   subscription_conninfo(subscriber, publisher) :
				   NULL;
	text = ask(subscriber, "SELECT subconninfo FROM pg_subscription WHERE " OURS,
			   literal(subscriber->subscription));
	if (publisher->address)
	{
		char *wanted = subscription_conninfo(subscriber, publisher);

		return strcmp(wanted, text) != 0 ? wanted : NULL;
	}

	stored = PQconninfoParse(text, NULL);
	if (password[0] && strcmp(value_in(stored, "user"), PQuser(publisher->conn)) == 0 &&
		strcmp(value_in(stored, "password"), password) != 0 && !value_in(stored, "passfile")[0] &&
		!value_in(stored, "service")[0])
		return with_option(stored, "password", password);
	if (!subscriber->is_source || (text = monetary_locale(subscriber)) == NULL)
		return NULL;
	text = psprintf(" -c lc_monetary=%s", text);
	return pg_str_endswith(value_in(stored, "options"), text) ?
			   NULL :
			   with_option(stored, "options", psprintf("%s%s", value_in(stored, "options"), text));
}

/* Gives our subscription, if there is one, the current address and password, if they work. */
void
subscription_redirect(Server *subscriber, Server *publisher)
{
	char *conninfo = current_conninfo(subscriber, publisher);
	char *error;

	if (!conninfo)
		return;
	if ((error = try_conninfo(subscriber, conninfo)) == NULL)
	{
		error = attempt_secretly(subscriber, conninfo,
								 psprintf("ALTER SUBSCRIPTION %s CONNECTION %s",
										  identifier(subscriber->subscription), literal(conninfo)));
		run(subscriber, "COMMIT");
	}
	if (error)
		pg_log_warning("the subscription on the %s keeps its connection string: %s",
					   subscriber->db.label, error);
	else
		subscription_await(subscriber);
}

/* Takes an array of names.  Their users have been told to stop, but may be slow to notice. */
static void
drop_slots(Server *server, const char *names)
{
	char *slots = psprintf("pg_replication_slots s WHERE slot_name = ANY (%s)"
						   " AND database = current_database()",
						   names);

	for (int tries = 0; holds(server, "SELECT true FROM %s", slots); tries++)
	{
		PGresult *result;

		if (tries > 0)
			pause_ms(10);
		run(server,
			"SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
			" WHERE pid IN (SELECT active_pid FROM %s) AND pg_has_role(usesysid, 'USAGE')",
			slots);
		result = attempt(server, "SELECT pg_drop_replication_slot(slot_name) FROM %s", slots);
		if (failed(result) && tries >= DROP_TRIES)
			fail("could not drop a replication slot on the %s: %s", server->db.label,
				 error_text(server, result));
		PQclear(result);
	}
}

/*
 * Leaves a subscription that cannot be enabled by mistake, and no slot that
 * keeps WAL, be it the subscription's or the pool's.  Returns the slots' names.
 */
static char *
retire(Server *subscriber, Server *publisher)
{
	char *name = identifier(subscriber->subscription);
	char *slots = psprintf("ARRAY[%s]", literal(publisher->publication));

	if (!subscriber->missing && subscription_exists(subscriber))
	{
		run(subscriber, "ALTER SUBSCRIPTION %s DISABLE", name);
		if (holds(subscriber, "SELECT to_regclass('syncpool.slots') IS NOT NULL"))
			slots = psprintf("%s || %s::text[]", slots,
							 literal(ask(subscriber,
										 "SELECT ARRAY(SELECT slot_name FROM syncpool.slots"
										 " WHERE subname = %s)",
										 literal(subscriber->subscription))));
		run(subscriber, "ALTER SUBSCRIPTION %s SET (slot_name = NONE)", name);
	}
	if (!publisher->missing)
		drop_slots(publisher, slots);
	return slots;
}

void
subscription_retire(Server *subscriber, Server *publisher)
{
	(void) retire(subscriber, publisher);
}

/* Drops a subscription that has never been enabled, without the other server's help. */
void
subscription_discard(Server *server)
{
	char *name = identifier(server->subscription);

	if (subscription_exists(server))
		run(server, "ALTER SUBSCRIPTION %s SET (slot_name = NONE); DROP SUBSCRIPTION %s", name,
			name);
}

void
subscription_drop(Server *subscriber, Server *publisher)
{
	char *slots = retire(subscriber, publisher);

	if (!subscriber->missing)
		run(subscriber, "DROP SUBSCRIPTION IF EXISTS %s", identifier(subscriber->subscription));

	/* A pool worker may have been about to create its slot. */
	if (publisher->missing)
		return;
	drop_slots(publisher, slots);

	/* A killed command may have left it. */
	PQclear(attempt(publisher, "DROP PUBLICATION IF EXISTS " SAMPLE));
}
