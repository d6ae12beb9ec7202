/*
 * subscription.c
 *	  Our subscription on either server, and its slot on the other.
 *
 * Slots are created and dropped through our own connection, never by the
 * subscription, so that either half can be removed without the other.
 */
#include "postgres_fe.h"

#include "replication.h"

#define DROP_TRIES 1000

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

/* A FROM item with our rows of pg_subscription_rel. */
char *
subscription_tables(const Server *server)
{
	return psprintf("(SELECT * FROM pg_subscription_rel WHERE srsubid ="
					" (SELECT oid FROM pg_subscription WHERE " OURS ")) subscribed",
					literal(server->subscription));
}

/* Rows of a quoted name, for find_row(), and whether the table is ready. */
PGresult *
subscription_list_tables(Server *server)
{
	return query(server,
				 "SELECT (" RELATION_NAME ") COLLATE \"C\", srsubstate = 'r' FROM " USER_RELATIONS
				 " JOIN %s ON srrelid = c.oid ORDER BY 1",
				 subscription_tables(server));
}

bool
slot_exists(Server *server)
{
	return holds(server,
				 "SELECT true FROM pg_replication_slots"
				 " WHERE slot_name = %s AND database = current_database()",
				 literal(server->publication));
}

/* Counts ours as free. */
int
slots_free(Server *server)
{
	return atoi(ask(server,
					"SELECT current_setting('max_replication_slots')::int - count(*)"
					" FROM pg_replication_slots WHERE slot_name <> %s",
					literal(server->publication)));
}

/* For a statement that holds a connection string. */
static void
begin_quietly(Server *server)
{
	run(server, "BEGIN; %s", server->superuser ? STOP_LOGGING : "");
}

/* Without streaming, the apply worker has applied all that it has received; see activity.c. */
static PGresult *
attempt_create(Server *subscriber, const Server *publisher, const char *publication, bool copy_data)
{
	begin_quietly(subscriber);
	return attempt(subscriber,
				   "CREATE SUBSCRIPTION %s CONNECTION %s PUBLICATION %s WITH (enabled = false,"
				   " create_slot = false, streaming = off, copy_data = %s)",
				   identifier(subscriber->subscription), literal(conninfo_for_peer(publisher)),
				   identifier(publication), copy_data ? "true" : "false");
}

static const char *
route_hint(const Server *subscriber, const Server *publisher)
{
	return psprintf("Check pg_hba.conf on the %s.  If the %s reaches it by another address than "
					"you do, give that with --%s-from-%s.",
					publisher->db.label, subscriber->db.label, publisher->db.label,
					subscriber->db.label);
}

/* Has the one server connect to the other, in a transaction that is rolled back. */
void
subscription_check_route(Server *subscriber, Server *publisher, SyncpoolFindings *findings)
{
	PGresult *result;

	if (subscription_exists(subscriber))
		return;
	result = attempt_create(subscriber, publisher, "pg_syncpool connection test", false);
	if (failed(result))
		add_finding(findings, true, route_hint(subscriber, publisher),
					"the %s cannot subscribe to the %s: %s", subscriber->db.label,
					publisher->db.label, error_text(subscriber, result));
	PQclear(result);
	run(subscriber, "ROLLBACK");
}

/* Creates it disabled, and without its slot. */
void
subscription_create(Server *subscriber, Server *publisher, bool copy_data)
{
	PGresult *result = attempt_create(subscriber, publisher, publisher->publication, copy_data);

	if (failed(result))
		stop_with_hint(EXIT_FAILURE, route_hint(subscriber, publisher),
					   "could not create the subscription on the %s: %s", subscriber->db.label,
					   error_text(subscriber, result));
	PQclear(result);

	/* An address such as localhost may lead the subscriber to some other server. */
	if (!holds(subscriber, "SELECT count(*) = %s FROM %s",
			   ask(publisher,
				   "SELECT count(*) FROM pg_publication_rel JOIN pg_publication p"
				   " ON p.oid = prpubid WHERE pubname = %s",
				   literal(publisher->publication)),
			   subscription_tables(subscriber)))
		stop_with_hint(EXIT_FAILURE, route_hint(subscriber, publisher),
					   "the %s has reached another database than the %s", subscriber->db.label,
					   publisher->db.label);
	run(subscriber, "COMMIT");
}

/*
 * From 16 on the apply worker acts as each table's owner.  That is safer, so it
 * stays unless an owner could not write all rows of its own table.
 */
void
subscription_choose_role(Server *server)
{
	char *table;

	if (server->db.version < 160000 || !server->superuser)
		return;
	table = ask(server,
				"SELECT srrelid::regclass FROM %s JOIN pg_class c ON c.oid = srrelid"
				" JOIN pg_roles r ON r.oid = relowner AND NOT rolsuper"
				" WHERE relrowsecurity AND relforcerowsecurity AND NOT rolbypassrls"
				" OR EXISTS (SELECT FROM unnest('{SELECT,INSERT,UPDATE,DELETE,TRUNCATE}'::text[]) p"
				"  WHERE NOT has_table_privilege(relowner, c.oid, p)) LIMIT 1",
				subscription_tables(server));
	if (!table)
		return;
	pg_log_info("the %s applies changes as a superuser, since the owner of table %s is restricted",
				server->db.label, table);
	run(server, "ALTER SUBSCRIPTION %s SET (run_as_owner = true)",
		identifier(server->subscription));
}

/* Gives an existing subscription the address and the password that are current. */
void
subscription_redirect(Server *subscriber, Server *publisher)
{
	begin_quietly(subscriber);
	run(subscriber, "ALTER SUBSCRIPTION %s CONNECTION %s; COMMIT",
		identifier(subscriber->subscription), literal(conninfo_for_peer(publisher)));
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
			slots = psprintf("%s || %s", slots,
							 column_array(query(subscriber,
												"SELECT slot_name FROM syncpool.slots"
												" WHERE subname = %s",
												literal(subscriber->subscription)),
										  0));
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
	if (!publisher->missing)
		drop_slots(publisher, slots);
}
