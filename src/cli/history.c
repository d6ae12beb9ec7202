/*
 * history.c
 *	  What has happened to a closed server besides replication: stray writes, a
 *	  failover or a restore.
 */
#include "postgres_fe.h"

#include "fence.h"
#include "proof.h"
#include "replication.h"

/* Changes with the timeline of either server. */
int
timeline_of(const Pair *pair)
{
	return (int) (syncpool_get_int(fetch(pair->from, "program/timeline"), 0, "timeline") +
				  syncpool_get_int(fetch(pair->to, "program/timeline"), 0, "timeline"));
}

/* Whether either server has changed its timeline since they were last found equal. */
bool
history_has_forked(const Pair *pair)
{
	return pair->to->state.timeline != 0 && pair->to->state.timeline != timeline_of(pair);
}

/* Whether clients may have written to a closed server: before a move, or as it was opened by hand.
 */
bool
history_was_in_use(Server *server)
{
	return server->state.turn > 0 || !fence_stands(server);
}

/* A repair needs replication. */
static char *
undo_hint(const Pair *pair, const char *object)
{
	return psprintf("Save what you need of that.  Then %s%s lets the writes stand.",
					subscription_enabled(pair->to) ?
						"\"pg_syncpool verify --repair\" undoes it, or " :
						"",
					accept_option("written", object));
}

/* Reports writes to large objects, which can have no guard.  Returns whether there were any. */
bool
history_check_objects(const Pair *pair, SyncpoolFindings *findings)
{
	bool written = guard_objects_written(pair->to);

	if (written && !is_accepted(pair->target, "written", "large objects"))
		add_finding(findings, true, undo_hint(pair, "large objects"),
					"large objects have been written to on the %s, which is closed",
					pair->to->db.label);
	return written;
}

/*
 * Reports what has happened to the receiving server since its tables were last
 * found equal, unless they are about to be compared.  Returns the tables that
 * were written to.
 *
 * Writes to a server that has been in use may have been acknowledged to the
 * application, and exist nowhere else, so those count in any case.
 */
SyncpoolResult *
history_check(const Pair *pair, bool comparing, SyncpoolFindings *findings)
{
	Server *to = pair->to;
	SyncpoolResult *written = guard_writes(to, to->state.counters);
	bool count_writes = !comparing || history_was_in_use(to);

	if (!comparing && history_has_forked(pair))
		add_finding(findings, true, "Run \"pg_syncpool verify --repair\".",
					"a server has failed over or been restored, so rows may differ");

	if (!to->state.fenced && !is_accepted(pair->target, "written", "database"))
		add_finding(
			findings, true,
			"Save what you need of its writes.  Then \"pg_syncpool finish --accept=written:database\" closes it.",
			"the %s has been restored to a time before the application left it, and is open",
			to->db.label);

	if (guard_is_lost(to) && !is_accepted(pair->target, "written", "database"))
		add_finding(findings, true,
					psprintf("Save what you need of it.  Then %s lets any writes stand.",
							 accept_option("written", "database")),
					"schema " OWN_SCHEMA " has been dropped on the %s, so nothing has kept writes "
					"from it",
					to->db.label);

	for (int row = 0; row < written->count && count_writes; row++)
	{
		const char *label = syncpool_get(written, row, "label");

		if (!is_accepted(pair->target, "written", label))
			add_finding(findings, true, undo_hint(pair, label),
						"%s \"%s\" has been written to on the %s, which is closed",
						syncpool_get(written, row, "kind"), label, to->db.label);
	}
	if (!pair->from->state.fenced)
		(void) history_check_objects(pair, findings);
	return written;
}
