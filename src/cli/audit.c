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

static void
report_written(const Pair *pair, const char *late, const char *what, SyncpoolFindings *findings)
{
	const char *all = psprintf("%ss", what);

	if (!is_listed(late, "written", all) || is_accepted(pair->target, "written", all))
		return;
	state_note_late(pair->to, "written", all);
	add_finding(findings, true,
				psprintf("Save what you need of that.  Then %s lets the writes stand.",
						 accept_option("written", all)),
				"a %s has been written to on the %s, which is closed", what, pair->to->db.label);
}

/* What has been settled is forgotten. */
static void
report_late(const Pair *pair, Scrutiny scrutiny, SyncpoolFindings *findings)
{
	scrutiny.remembered = pair->to->state.late;
	pair->to->state.late = NULL;
	report_written(pair, scrutiny.remembered, "sequence", findings);
	report_written(pair, scrutiny.remembered, "materialized view", findings);
	if (scrutiny.schema || scrutiny.roles || scrutiny.remembered)
		definitions_compare(&(Pair){pair->to, pair->from, pair->target, .scrutiny = &scrutiny},
							findings);
}

/* Refuses while anything that audit() has found is still so, since a copy would undo it. */
void
audit_require(const Pair *pair)
{
	SyncpoolFindings findings = {0};

	report_late(pair, (Scrutiny){0}, &findings);
	if (findings.errors == 0)
		return;
	print_findings(&findings);
	refuse("Nothing was changed.", "the %s has changes that the %s lacks", pair->to->db.label,
		   pair->from->db.label);
}

/* Compares the first or the second word of two versions; see catalog_version.sql. */
static bool
word_differs(const char *a, const char *b, bool second)
{
	if (second)
	{
		a += strcspn(a, " ") + 1;
		b += strcspn(b, " ") + 1;
	}
	return strncmp(a, b, strcspn(a, " ") + 1) != 0;
}

/*
 * Reports what the receiver of the pair, which is closed, has that the other lacks.  Returns
 * the relations that have been written to.  The run that has made the move gives its last
 * pass, and the version of the closed server from before --after-switch, which may change roles.
 */
SyncpoolResult *
audit(const Pair *pair, const Carry *carry, const char *version, SyncpoolFindings *findings)
{
	Server *closed = pair->to;
	Scrutiny scrutiny = {0};
	SyncpoolResult *written;

	if (is_due(pair))
	{
		const char *present;

		definitions_ask_version(closed, true);
		present = definitions_collect_version(closed);
		scrutiny.schema = word_differs(pair->from->state.proven, present, false);
		scrutiny.roles = word_differs(pair->from->state.proven, version ? version : present, true);
	}
	if (carry ? carry_audit(carry) : is_due(pair) && carry_audit_later(pair))
		closed->state.objects = "changed";
	if (scrutiny.schema && !guard_is_lost(closed))
		note_altered_tables(closed, pair->from->state.stop_xid);
	written = history_check(pair, true, findings);
	report_late(pair, scrutiny, findings);
	return written;
}
