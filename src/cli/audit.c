/*
 * audit.c
 *	  What has been done to a closed server since the application has left it.
 *
 * Nothing keeps a superuser from a sequence, a large object or DDL, and the last pass of
 * a move relies on statistics.  So with the application running again we read all that once
 * more, before the way back can change it.  If the move does not get so far, the next
 * command does that.  What we find stays in the closed server's state.
 */
#include "postgres_fe.h"

#include "carry.h"
#include "fence.h"
#include "proof.h"

/* The move that has closed it has yet to look. */
static bool
is_due(const Pair *pair)
{
	return pair->to->state.stopped_by && pair->from->state.proven;
}

/* DDL can change rows and leave the definitions equal, and fires no guard. */
static void
note_altered_tables(Server *closed, const char *xid)
{
	SyncpoolResult *tables = fetch(closed, "program/altered_tables", "xid", xid);

	for (int row = 0; row < tables->count; row++)
		guard_note_write(closed, syncpool_get(tables, row, "oid"));
}

/*
 * Reports what the receiver of the pair, which is closed, has that the other lacks.  Returns
 * the relations that have been written to.  The run that has made the move gives its last
 * pass, and the version of the closed server's definitions just after the commit point.
 */
SyncpoolResult *
audit(const Pair *pair, const Carry *carry, const char *version, SyncpoolFindings *findings)
{
	Server *closed = pair->to;
	SyncpoolResult *written;
	bool redefined;

	if (is_due(pair) && !version)
	{
		definitions_ask_version(closed, true);
		version = definitions_collect_version(closed);
	}
	redefined = is_due(pair) && strcmp(version, pair->from->state.proven) != 0;

	if (carry ? carry_audit(carry) : carry_audit_later(pair, findings))
		closed->state.objects = "changed";
	if (redefined && !guard_is_lost(closed))
		note_altered_tables(closed, pair->from->state.stop_xid);
	written = history_check(pair, true, findings);

	/* Later on, the application's own changes are differences too. */
	if (redefined)
		closed->state.redefined =
			definitions_compare_some(&(Pair){closed, pair->from, pair->target}, NULL, findings);
	else if (closed->state.redefined)
		(void) definitions_compare_some(pair, closed->state.redefined, findings);
	return written;
}
