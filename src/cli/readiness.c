/*
 * readiness.c
 *	  Whether the application can be moved from one server to the other now.
 *
 * That the two are equal is not checked here, but by the proof.
 */
#include "postgres_fe.h"

#include "common/search_path.h"

#include "fence.h"
#include "follow.h"
#include "migrate.h"
#include "proof.h"
#include "replication.h"

#define MIGRATE_AGAIN "Run \"pg_syncpool migrate\" again."

/* On the way back, a table that is not published is copied whole instead. */
void
readiness_check_tables(Server *to, bool forward, const Tables *tables, SyncpoolFindings *findings)
{
	SyncpoolResult *subscribed = fetch(to, "program/subscribed");
	bool only_telling = options.command == COMMAND_STATUS || options.command == COMMAND_VERIFY;
	const char *example = NULL;
	int count = 0;

	for (const Table *table = tables->items; table < tables->items + tables->count; table++)
	{
		int row = syncpool_find_row(subscribed, "name", table->name);

		if (only_telling && !forward && !table->published && !table->obstacle)
			add_finding(findings, false,
						"A rollback copies it whole, if the target is still there.",
						"table \"%s\" is not replicated to the source", table->label);
		if (table->published ? row >= 0 && syncpool_get_bool(subscribed, row, "ready") &&
								   members_include(to, table) :
							   table->obstacle || !forward)
			continue;
		if (count++ == 0)
			example = table->label;
	}
	syncpool_result_free(subscribed);
	if (count > 0)
		add_finding(findings, true,
					forward ?
						MIGRATE_AGAIN :
						"Take it out of the publication on the target, and it is copied whole.",
					"table \"%s\"%s not been synced to the %s", example,
					count > 1 ? psprintf(" and %d more have", count - 1) : " has", to->db.label);
}

static void
ask_extension(Server *source, Server *target, SyncpoolFindings *findings)
{
	SyncpoolResult *found = fetch(target, "program/switchover_findings");

	for (int row = 0; row < found->count; row++)
	{
		const char *unwritable = syncpool_get_or_null(found, row, "unwritable");

		/* The move loses nothing if the table is no better off on the source. */
		add_finding(findings,
					syncpool_get_bool(found, row, "is_error") &&
						!(unwritable && table_refuses_changes(source, unwritable)),
					syncpool_get(found, row, "hint"), "%s", syncpool_get(found, row, "problem"));
	}
}

/* For status, it leaves out what our role may not see or would not be the one to do. */
void
readiness_check(Server *from, Server *to, bool forward, const Tables *tables,
				SyncpoolFindings *findings)
{
	int occasions = SYNCPOOL_AT_STREAM | SYNCPOOL_AT_SWITCHOVER;
	bool only_watching = options.command == COMMAND_STATUS && !(forward ? to : from)->superuser;

	if (!to->locked_out && follow_report_rejection(to, findings))
		return;
	if (forward && to->state.phase == PHASE_COPYING)
		add_finding(findings, true, MIGRATE_AGAIN, "migrate has not run to its end");
	else
		apply_rules(from, to, occasions | (only_watching ? 0 : SYNCPOOL_AT_FENCE), findings);
	if (to->state.phase == PHASE_COPYING || has_error(findings, "slot") ||
		has_error(findings, "disabled"))
		return;

	if (!to->state.fenced || !fence_stands(to))
		add_finding(findings, true,
					forward ? MIGRATE_AGAIN :
							  "If nothing has written there, set its connection limit to 0 again.",
					"the %s has been opened to the application, and may have writes of its own",
					to->db.label);
	if (!to->locked_out && !from->locked_out)
		readiness_check_tables(to, forward, tables, findings);
	if (forward && !only_watching && findings->errors == 0)
		ask_extension(from, to, findings);
	(void) activity_check_position(from, to, findings);
}

/* The triggers are parked, and by a superuser the CHECK constraints that the sender has too. */
static void
check_search_paths(Server *sender, Server *receiver, SyncpoolFindings *findings)
{
	SyncpoolPathJudge judge = {&receiver->db};
	SyncpoolResult *callers =
		fetch(receiver, "search_path/callers", "facts",
			  receiver->superuser ? syncpool_result_json(fetch(sender, "program/varying_checks")) :
									"[]");

	for (int row = 0; row < callers->count; row++)
	{
		const char *label = syncpool_get_or_null(callers, row, "label");
		SyncpoolPathFault *fault;

		if (!label || syncpool_get_bool(callers, row, "is_default") ||
			syncpool_get_bool(callers, row, "is_trigger"))
			continue;
		fault = syncpool_path_fault(&judge, (Oid) syncpool_get_int(callers, row, "function"));
		if (!fault || OidIsValid(fault->reported_for))
			continue;
		fault->reported_for = (Oid) syncpool_get_int(callers, row, "relid");
		add_finding(
			findings, true,
			psprintf("Run ALTER FUNCTION %s SET search_path = %s %s.", fault->function,
					 fault->schemas,
					 fault->in_extension ?
						 psprintf("there and give %s, or update its extension",
								  accept_option("alteration",
												psprintf("function %s", fault->function))) :
						 "on both servers"),
			"writing to table \"%s\" on the %s calls function %s, which needs a search_path: %s",
			label, receiver->db.label, fault->function, fault->why);
	}
}

/* What --reverse needs: "from" is going to subscribe to "to". */
void
readiness_check_way_back(Server *from, Server *to, SyncpoolFindings *findings)
{
	int errors = findings->errors;

	apply_rules(to, from, SYNCPOOL_AT_SUBSCRIBE | SYNCPOOL_AT_TABLES | SYNCPOOL_AT_WAY_BACK,
				findings);
	check_search_paths(to, from, findings);
	if (findings->errors == errors)
		subscription_check_route(from, to, findings);
}
