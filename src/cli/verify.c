/*
 * verify.c
 *	  The command "verify": the switchover's proof, at any time.
 */
#include "postgres_fe.h"

#include "carry.h"
#include "fence.h"
#include "follow.h"
#include "migrate.h"
#include "proof.h"
#include "replication.h"

void
command_verify(Server *source, Server *target)
{
	SyncpoolFindings findings = {0};
	Pair pair;
	Tables *tables;

	state_open(source, target, true);
	state_require(source, target);
	pair = pair_in_use(source, target);
	if (!subscription_exists(pair.to) || !slot_exists(pair.from))
		refuse("There is nothing to compare with.", "the %s does not follow the %s",
			   pair.to->db.label, pair.from->db.label);
	accept_remember(target);
	activity_confirm_sender(pair.from, pair.to);
	forbid_refusal();
	park(pair.from, pair.to, PARKED_FOR_STREAM);
	if (options.repair)
	{
		follow_settle(pair.from, pair.to);
		globals_copy(pair.from, pair.to);
		guard_new_tables(pair.to);
		if (guard_objects_written(pair.to))
			(void) carry_large_objects(&(Carry){.from = pair.from, .to = pair.to});
	}
	else
		globals_note_twins(pair.from, pair.to);

	apply_rules(pair.from, pair.to, SYNCPOOL_AT_STREAM, &findings);

	/* The contents come first, since that waits for the schema changes that are under way. */
	tables = tables_list(pair.from);
	if (activity_check_position(pair.from, pair.to, &findings) && !has_error(&findings, "disabled"))
		contents_compare(&pair, tables, VERIFY_ALL, &findings);
	definitions_compare(&pair, &findings);
	readiness_check_tables(pair.to, pair.to == target, tables_list(pair.from), &findings);
	print_findings(&findings);

	if (findings.errors > 0)
		exit_status = EXIT_FAILURE;
	if (findings.errors > 0)
		printf("Database \"%s\" is not known to be equal on both servers.\n", source->dbname);
	else
		printf("Database \"%s\" has the same definitions, roles and replicated rows on both "
			   "servers.\n",
			   source->dbname);
}
