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

/* Adds to the list in the closed server's state. */
void
audit_remember(Server *closed, const char *kind, const char *object)
{
	if (!audit_has_found(closed, kind, object))
		closed->state.late = psprintf("%s%s:%s\n", closed->state.late ? closed->state.late : "\n",
									  kind, object);
}

bool
audit_has_found(const Server *closed, const char *kind, const char *object)
{
	return closed->state.late && strstr(closed->state.late, psprintf("\n%s:%s\n", kind, object));
}

static void
report_written(const Pair *pair, const char *what, SyncpoolFindings *findings)
{
	const char *all = psprintf("%ss", what);

	if (audit_has_found(pair->to, "written", all) && !is_accepted(pair->target, "written", all))
		add_finding(findings, true,
					psprintf("Save what you need of that.  Then %s lets the writes stand.",
							 accept_option("written", all)),
					"a %s has been written to on the %s, which is closed", what,
					pair->to->db.label);
}

static void
report_late(const Pair *pair, Scrutiny scrutiny, SyncpoolFindings *findings)
{
	report_written(pair, "sequence", findings);
	report_written(pair, "materialized view", findings);
	if (scrutiny != REMEMBERED || pair->to->state.late)
		definitions_compare(&(Pair){pair->to, pair->from, pair->target, .scrutiny = scrutiny},
							findings);
}

/* Reports what audit() has found and is still so.  Other differences are the application's. */
void
audit_recall(const Pair *pair, SyncpoolFindings *findings)
{
	report_late(pair, REMEMBERED, findings);
}

static bool
is_redefined(const Pair *pair)
{
	definitions_ask_version(pair->to, true);
	return strcmp(definitions_collect_version(pair->to), pair->from->state.proven) != 0;
}

/*
 * Reports what the receiver of the pair, which is closed, has that the other lacks.  Returns
 * the relations that have been written to.  The run that has made the move gives its last
 * pass, and the version of the closed server's definitions from before --after-switch.
 */
SyncpoolResult *
audit(const Pair *pair, const Carry *carry, const char *version, SyncpoolFindings *findings)
{
	Server *closed = pair->to;
	Scrutiny scrutiny = REMEMBERED;
	SyncpoolResult *written;

	if (version && strcmp(version, pair->from->state.proven) != 0)
		scrutiny = REMEMBER_ALL;
	else if (is_due(pair) && is_redefined(pair))
		scrutiny = version ? REMEMBER_SCHEMA : REMEMBER_ALL;

	if (carry ? carry_audit(carry) : is_due(pair) && carry_audit_later(pair))
		closed->state.objects = "changed";
	if (scrutiny != REMEMBERED && !guard_is_lost(closed))
		note_altered_tables(closed, pair->from->state.stop_xid);
	written = history_check(pair, true, findings);
	report_late(pair, scrutiny, findings);
	return written;
}
