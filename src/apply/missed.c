/*
 * missed.c
 *	  Counting the updates and deletes that find no row.
 *
 * Core goes on after such a change, and we cannot watch it apply a streamed
 * transaction.  But from 18 on it counts them in the subscription's statistics, and
 * before that it raises a message at level DEBUG1.  So there we lower
 * log_min_messages, and keep from the log what the configured level would.
 *
 * A transaction stores its count as a new row of syncpool.missed_catalog.  Only the
 * leader apply worker merges the rows, so no two processes ever write to the same.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/memutils.h"
#include "utils/pgstat_internal.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "apply/missed.h"
#include "catalog/records.h"
#include "compat.h"
#include "pool/member.h"

static const SyncpoolField fields[] = {{SYNCPOOL_FIELD_64, 0}, {SYNCPOOL_FIELD_END, 0}};
static SyncpoolStore counts = {"missed_catalog", fields, sizeof(int64)};

static bool listening = false;

/* In this transaction: the count, and what it was as each open subtransaction began. */
static int64 missed = 0;
static List *missed_before = NIL;
static char first_context[512];

#if SYNCPOOL_HAS_CONFLICT_STATISTICS

/* Takes over what core has counted and not yet made public. */
static void
collect(void)
{
	PgStat_EntryRef *entry = MySubscription ?
								 pgstat_fetch_pending_entry(PGSTAT_KIND_SUBSCRIPTION, InvalidOid,
															MySubscription->oid) :
								 NULL;
	PgStat_BackendSubEntry *pending = entry ? entry->pending : NULL;

	if (pending == NULL)
		return;
	missed += pending->conflict_count[CT_UPDATE_MISSING] +
			  pending->conflict_count[CT_DELETE_MISSING];
	(void) pgstat_subscription_flush_cb(entry, false);
	memset(pending, 0, sizeof(*pending));
}

static void
lower_log_level(void)
{
}

bool
syncpool_missed_sees_message(const ErrorData *message)
{
	return true;
}

void
syncpool_missed_report(EState *estate, ResultRelInfo *leaf, TupleTableSlot *old,
					   TupleTableSlot *new)
{
	ConflictTupleInfo none = {0};

	ReportApplyConflict(estate, leaf, LOG, new ? CT_UPDATE_MISSING : CT_DELETE_MISSING, old, new,
						list_make1(&none));
}

#else

static int configured_level = DEBUG5;

static void
collect(void)
{
}

static void
lower_log_level(void)
{
	static TimestampTz reloaded_at = 0;

	if (log_min_messages <= DEBUG1 && reloaded_at == PgReloadTime)
		return;
	reloaded_at = PgReloadTime;
	SetConfigOption("log_min_messages", NULL, PGC_SUSET, PGC_S_SESSION);
	configured_level = log_min_messages;
	if (configured_level > DEBUG1)
		SetConfigOption("log_min_messages", "debug1", PGC_SUSET, PGC_S_SESSION);
}

/* For the server's log, LOG lies between ERROR and FATAL. */
static int
rank(int level)
{
	return level == LOG || level == LOG_SERVER_ONLY ? 2 * ERROR + 1 : 2 * level;
}

bool
syncpool_missed_sees_message(const ErrorData *message)
{
	/* These raise no other message at that level. */
	static const char *const reporters[] = {"apply_handle_update_internal",
											"apply_handle_delete_internal",
											"apply_handle_tuple_routing", "syncpool_missed_report"};

	for (size_t i = 0; listening && message->elevel == DEBUG1 && i < lengthof(reporters); i++)
	{
		if (message->funcname && strcmp(message->funcname, reporters[i]) == 0 && missed++ == 0)
			strlcpy(first_context, message->context ? message->context : "", sizeof(first_context));
	}
	return rank(message->elevel) >= rank(configured_level);
}

void
syncpool_missed_report(EState *estate, ResultRelInfo *leaf, TupleTableSlot *old,
					   TupleTableSlot *new)
{
	elog(DEBUG1,
		 "logical replication did not find row to be %s in replication target relation \"%s\"",
		 new ? "updated" : "deleted", RelationGetRelationName(leaf->ri_RelationDesc));
}

#endif /* SYNCPOOL_HAS_CONFLICT_STATISTICS */

int64
syncpool_missed_rows(Oid subid)
{
	int64 total = 0;

	foreach_ptr(int64, count, syncpool_store_rows(&counts, subid, InvalidOid))
		total += *count;
	return total;
}

void
syncpool_missed_forget(Oid subid)
{
	syncpool_store_delete(&counts, subid, InvalidOid);
}

/*
 * Logs this transaction's count, and adds a row for it.  With "merge", that row replaces
 * all earlier ones.
 */
static void
store_count(bool merge)
{
	Oid subid = MySubscription->oid;
	int64 count = missed;

	ereport(LOG,
			errmsg("subscription \"%s\" has found no row for %lld of its updates and deletes",
				   MySubscription->name, (long long) missed),
			first_context[0] ? errdetail("The first was while %s.", first_context) : 0,
			errhint("Find the differences with syncpool.verify()."));
	if (!syncpool_store_exists(&counts))
		return;

	PushActiveSnapshot(GetTransactionSnapshot());
	if (merge)
	{
		SyncpoolScan scan;

		syncpool_scan_begin(&scan, &counts, subid, InvalidOid);
		for (int64 stored; syncpool_scan_next(&scan, &stored); count += stored)
			syncpool_scan_delete(&scan);
		syncpool_scan_end(&scan, false);
	}
	syncpool_store_add(&counts, subid, &count);
	PopActiveSnapshot();
}

static void
at_transaction_event(XactEvent event, void *arg)
{
	bool is_leader = syncpool_me == NULL && syncpool_is_leader_apply_worker(MyLogicalRepWorker);

	collect();
	if (missed > 0 && (event == XACT_EVENT_PRE_COMMIT || event == XACT_EVENT_PRE_PREPARE))
		store_count(is_leader && event == XACT_EVENT_PRE_COMMIT);
	missed = 0;
	missed_before = NIL;
	if (event == XACT_EVENT_PRE_COMMIT)
		lower_log_level();
}

/* A parallel apply worker has one for each subtransaction of the publisher. */
static void
at_subtransaction_event(SubXactEvent event, SubTransactionId own, SubTransactionId parent,
						void *arg)
{
	collect();
	if (event == SUBXACT_EVENT_START_SUB)
	{
		MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);

		missed_before = lappend(missed_before, (void *) (uintptr_t) missed);
		MemoryContextSwitchTo(caller);
	}
	else if (event != SUBXACT_EVENT_PRE_COMMIT_SUB && missed_before != NIL)
	{
		if (event == SUBXACT_EVENT_ABORT_SUB)
			missed = (int64) (uintptr_t) llast(missed_before);
		missed_before = list_delete_last(missed_before);
	}
}

void
syncpool_missed_listen(void)
{
	if (!listening)
	{
		RegisterXactCallback(at_transaction_event, NULL);
		RegisterSubXactCallback(at_subtransaction_event, NULL);
		listening = true;
	}
	lower_log_level();
}
