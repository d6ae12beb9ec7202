/*
 * follow.c
 *	  Installing and removing what follows schema changes.
 *
 * The work is done on the servers, by the SQL of src/common/queries/follow, where
 * base.sql says how.  Both get the same objects.  Only the server in use has the
 * event triggers.
 */
#include "postgres_fe.h"

#include <float.h>

#include "follow.h"
#include "replication.h"

#define CATCH_UP_POLL_MS 20

static bool
is_installed(Server *server)
{
	return holds(server, "SELECT true FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace"
						 " JOIN pg_roles r ON r.oid = relowner AND rolsuper"
						 " WHERE nspname = '" OWN_SCHEMA "' AND relname = 'changes'");
}

/* Whether "to" can follow "from".  If not, adds a warning that says why. */
bool
follow_check(Server *from, Server *to, SyncpoolFindings *findings)
{
	const char *hint = "Make each schema change on both servers.";
	char *publication;

	if (!from->superuser || !to->superuser)
	{
		add_finding(findings, false, hint,
					"schema changes are not followed, since the role on the %s is no superuser, "
					"and may not create an event trigger",
					(from->superuser ? to : from)->db.label);
		return false;
	}

	/* It would send our table to subscribers that do not have it. */
	publication = ask(from, "SELECT min(pubname::text) FROM pg_publication WHERE puballtables");
	if (publication && !to->state.following)
		add_finding(findings, false, hint,
					"schema changes are not followed, since publication \"%s\" on the %s is "
					"FOR ALL TABLES",
					publication, from->db.label);
	return !publication || to->state.following;
}

static void
install(Server *server)
{
	if (is_installed(server))
		return;
	park_install(server);
	run(server,
		"BEGIN; SET LOCAL check_function_bodies = off; SET LOCAL default_tablespace = '';"
		"%s; %s; %s; %s; %s; COMMIT",
		park_replay_sql(server),
		sql_of(server, "follow/base", "is_target", server->is_source ? "false" : "true"),
		sql_of(server, "follow/capture"), sql_of(server, "follow/replay"),
		sql_of(server, "follow/privileges"));
}

/*
 * Installs all but the event triggers.  Both servers need their publication.  A
 * subscription that is created later must have CHANGES_TABLE ready.
 */
void
follow_prepare(Server *from, Server *to)
{
	install(from);
	install(to);
	run(to, "BEGIN; INSERT INTO pg_subscription_rel SELECT subid, relid, 'r', '0/0'"
			" FROM " OWN_SCHEMA ".worker, to_regclass('" CHANGES_TABLE "') relid"
			" WHERE (subid, relid) NOT IN (SELECT srsubid, srrelid FROM pg_subscription_rel)");
	run(to, "COMMENT ON VIEW " OWN_SCHEMA ".link IS %s", literal(from->state.made_roles));
	to->state.following = true;
	state_save(to);
	run(to, "COMMIT");

	if (!holds(from,
			   "SELECT true FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid"
			   " WHERE pubname = %s AND prrelid = '" CHANGES_TABLE "'::regclass",
			   literal(from->publication)))
		run(from, "ALTER PUBLICATION %s ADD TABLE " CHANGES_TABLE " %s",
			identifier(from->publication),
			/* A loop over all tables may add a column to ours. */
			from->db.version >= 150000 ? "(nested, xid, id, change)" : "");
}

/* The statements that begin the capture, after follow_prepare().  They can be run again. */
char *
follow_capture_sql(Server *server)
{
	return psprintf("%s; %s;", sql_of(server, "follow/stop"), sql_of(server, "follow/triggers"));
}

/* A dump that was taken after we had given identities has brought them to the target. */
void
follow_adopt_identities(Server *source, Server *target)
{
	SyncpoolResult *given = fetch(source, "follow/identities", "identities",
								  source->state.identities);

	given = fetch(target, "follow/adopt_identities", "given", syncpool_result_json(given));
	publish_note_identities(target, syncpool_get_or_null(given, 0, "identities"));
}

/* What has been captured is still replayed. */
static void
stop_capture(Server *server)
{
	if (server->superuser && is_installed(server))
		run(server, "%s", sql_of(server, "follow/stop"));
}

/*
 * A trigger can leave a read-only transaction with the extension's help, or before
 * 16 by RESET.  Otherwise the apply worker has to start with another default.
 */
static void
set_worker_default(Server *server, const char *value)
{
	if (server->is_source && server->state.following && server->db.version >= 160000)
		run(server, "ALTER ROLE CURRENT_USER IN DATABASE %s SET default_transaction_read_only = %s",
			identifier(server->dbname), value);
}

/* After the application has moved, and before any way back is enabled. */
void
follow_turn_round(Server *from, Server *to, bool way_back)
{
	stop_capture(from);
	set_worker_default(to, "DEFAULT");
	if (way_back)
		set_worker_default(from, "off");
}

/* For a migrate that is not to follow, after one that did. */
void
follow_decline(Server *from, Server *to)
{
	if (!to->state.following || !from->superuser)
		return;
	stop_capture(from);
	members_record(to, tables_list(from), false);
	to->state.following = false;
	state_save(to);
}

/* SQL cannot remove a file.  On a server without rm it stays, but empty. */
static void
remove_rejection_file(Server *server)
{
	char *file = ask(server, "SELECT 'pg_stat_tmp/syncpool_' || " THIS_DATABASE);

	if (!holds(server, "SELECT pg_read_file(%s, 0, 0, true) IS NOT NULL", literal(file)))
		return;
	run(server, "COPY (SELECT WHERE false) TO %s",
		literal(psprintf("%s/%s", ask(server, "SHOW data_directory"), file)));
	PQclear(attempt(server, "COPY (SELECT WHERE false) TO PROGRAM %s",
					literal(psprintf("rm %s", file))));
}

/*
 * For finish, before it takes back the identities in the state, to which this adds
 * the capture's.  Dropping OWN_SCHEMA then removes the rest.
 */
void
follow_stop(Server *server)
{
	const char *busy;

	if (!is_installed(server))
		return;
	if (!server->superuser)
		fail("only a superuser can remove the event triggers from the %s", server->db.label);
	stop_capture(server);
	set_worker_default(server, "DEFAULT");
	remove_rejection_file(server);

	set_activity("waiting for transactions that are changing the schema");
	busy = sql_of(server, "follow/capturing", "since", ask(server, "SELECT clock_timestamp()"));
	while (holds(server, "%s", busy))
		pause_ms(CATCH_UP_POLL_MS);

	server->state.identities = ask(
		server,
		"SELECT coalesce(jsonb_agg(i), '[]') FROM (SELECT jsonb_build_object('relid', relid, 'was', own)"
		" FROM " OWN_SCHEMA
		".identities WHERE own <> 'i' UNION ALL SELECT jsonb_array_elements(%s)) l (i)"
		" WHERE (i->>'relid')::oid NOT IN (SELECT relid FROM " OWN_SCHEMA
		".identities WHERE own = 'F')",
		literal(server->state.identities));
}

/* The row of the change at which replication has stopped, or NULL. */
static SyncpoolResult *
read_rejection(Server *to)
{
	SyncpoolResult *rejection;

	if (!to->state.following || !is_installed(to) ||
		!holds(to, "SELECT pg_has_role('pg_monitor', 'USAGE')"))
		return NULL;
	rejection = fetch(to, "follow/rejection");
	return rejection->count > 0 ? rejection : NULL;
}

/* Adds an error, and returns true, if replication has stopped at a schema change. */
bool
follow_report_rejection(Server *to, SyncpoolFindings *findings)
{
	SyncpoolResult *rejection = read_rejection(to);

	if (rejection)
		add_finding(findings, true,
					psprintf("Remove the cause on the %s, which keeps trying.  Or make the change "
							 "there by hand, and run \"pg_syncpool migrate --skip-change=%s\".",
							 to->db.label, syncpool_get(rejection, 0, "id")),
					"the %s rejects schema change %s: %s\nThe statement: %s", to->db.label,
					syncpool_get(rejection, 0, "id"), syncpool_get(rejection, 0, "error"),
					syncpool_get(rejection, 0, "statement"));
	return rejection != NULL;
}

void
follow_skip(Server *to, const char *id)
{
	SyncpoolResult *rejection = read_rejection(to);

	/* The same command may be run again. */
	if (to->state.following &&
		holds(to, "SELECT true FROM " OWN_SCHEMA ".skipped WHERE id::text = %s", literal(id)))
		return;
	if (!rejection || strcmp(syncpool_get(rejection, 0, "id"), id) != 0)
		refuse("\"pg_syncpool status\" shows the ID of a change that is rejected.",
			   "the %s has not stopped at schema change %s", to->db.label, id);
	pg_log_info("skipping schema change %s", id);
	run(to, "INSERT INTO " OWN_SCHEMA ".skipped VALUES (%s)", literal(id));
}

/*
 * Waits until the changes so far have been replayed, but no longer than now() is
 * less than "until".  False if replication is stuck, or is not there yet by then.
 */
static bool
await_replay(Server *from, Server *to, double until)
{
	char *mark = ask(from, "SET LOCAL synchronous_commit = local;"
						   "SELECT " OWN_SCHEMA ".send_mended_indexes();"
						   "SELECT pg_logical_emit_message(true, 'pg_syncpool', '')");
	char *sql = sql_of(to, "follow/worker", "mark", mark, "since",
					   ask(to, "SELECT clock_timestamp()"));

	for (int tries = 1;; tries++)
	{
		SyncpoolResult *worker = select_rows(to, "%s", sql);

		if (syncpool_get_bool(worker, 0, "caught_up"))
			return true;
		if (syncpool_get_bool(worker, 0, "stuck") || now() >= until)
			return false;
		syncpool_result_free(worker);
		pause_ms(Min(tries, CATCH_UP_POLL_MS));
	}
}

/*
 * For migrate, before it compares the two schemas.  Gives up at a change that is
 * rejected.  Its next steps may remove any other cause for which replication fails.
 */
void
follow_catch_up(Server *from, Server *to)
{
	SyncpoolFindings findings = {0};

	if (!to->state.following || !subscription_enabled(to) || await_replay(from, to, DBL_MAX) ||
		!follow_report_rejection(to, &findings))
		return;
	print_findings(&findings);
	give_up(EXIT_FAILURE);
}

/* CLUSTER marks the index that it has used, and fires no event trigger. */
static void
mark_clustered(Server *from, Server *to)
{
	char *indexes = ask(from, "SELECT array_agg(indexrelid::regclass) FROM pg_index"
							  " WHERE indisclustered");

	if (!indexes || from->state.own_schema || to->state.own_schema)
		return;
	run(to, "SELECT; %s",
		join_column(fetch(to, "follow/clustered", "indexes", indexes), "sql", ";"));
}

/* For a switchover just after a deployment: waits for the replay, and the copies that it begins. */
void
follow_settle(Server *from, Server *to)
{
	if (!to->state.following || !subscription_enabled(to) || read_rejection(to) ||
		!await_replay(from, to, now() + options.timeout_ms / 1000.0))
		return;
	mark_clustered(from, to);
	if (!to->is_source)
		run(to, "SELECT syncpool.wait(%s, '%d ms')", literal(to->subscription), options.timeout_ms);
}
