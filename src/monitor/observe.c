/*
 * observe.c
 *	  Copies shared memory for a reader, and decides what the reader may see.
 *
 * The filter is here and not in the views, so that neither a direct call nor a
 * leaky function in a WHERE clause gets at another owner's rows.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_authid.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"
#include "utils/timestamp.h"

#include "base/error.h"
#include "base/system.h"
#include "catalog/records.h"
#include "compat.h"
#include "monitor/monitor.h"
#include "sql/access.h"

/* This and copy_sub() need the pool's lock. */
static SyncpoolSeenWorker *
copy_worker(SyncpoolWorker *worker)
{
	SyncpoolSeenWorker *copy = palloc0(sizeof(SyncpoolSeenWorker));

	copy->id = worker - syncpool_state->workers;
	copy->pid = worker->pid;
	copy->dbid = worker->sub->dbid;
	copy->subid = worker->sub->subid;
	copy->key = worker->key;
	copy->task = worker->task;
	copy->phase = worker->phase;
	copy->relid = worker->relid;
	copy->has_slot = worker->has_slot;
	copy->tables_done = worker->tables_done;
	strlcpy(copy->waiting_for, worker->waiting_for, SYNCPOOL_SENTENCE);

	if (worker->task != SYNCPOOL_TASK_BATCH)
		return copy;

	copy->ntables = worker->ntables;
	copy->tables = palloc(copy->ntables * sizeof(SyncpoolSeenTable));
	for (int i = 0; i < copy->ntables; i++)
	{
		SyncpoolAssigned *from = &worker->tables[i];
		SyncpoolSeenTable *to = &copy->tables[i];

		to->relid = from->item.relid;
		to->rows = pg_atomic_read_u64(&from->rows);
		to->bytes = pg_atomic_read_u64(&from->bytes);
		to->rows_expected = pg_atomic_read_u64(&from->rows_expected);
	}
	return copy;
}

static SyncpoolSeenSub *
copy_sub(SyncpoolSub *sub)
{
	SyncpoolSeenSub *copy = palloc(sizeof(SyncpoolSeenSub));

	copy->subid = sub->subid;
	copy->started_at = sub->started_at;
	strlcpy(copy->short_of, sub->short_of, SYNCPOOL_SENTENCE);
	strlcpy(copy->waiting_for, sub->waiting_for, SYNCPOOL_SENTENCE);
	strlcpy(copy->last_failure, sub->last_failure, SYNCPOOL_SENTENCE);

	copy->samples[0].at = GetCurrentTimestamp();
	copy->samples[0].bytes = pg_atomic_read_u64(&sub->bytes_read);
	copy->samples[0].tables = sub->tables_done;
	memcpy(&copy->samples[1], sub->samples, sizeof(sub->samples));
	return copy;
}

SyncpoolSeen *
syncpool_observe_begin(void)
{
	SyncpoolSeen *seen = palloc0(sizeof(SyncpoolSeen));

	syncpool_require_preload();

	syncpool_state_lock(LW_SHARED);
	seen->has_launcher = syncpool_state->launcher != NULL;
	seen->max_rate = pg_atomic_read_u32(&syncpool_state->max_rate);
	syncpool_foreach_worker(worker)
	{
		if (worker->sub)
			seen->workers = lappend(seen->workers, copy_worker(worker));
	}
	syncpool_foreach_sub(sub)
	{
		if (sub->dbid == MyDatabaseId)
			seen->subs = lappend(seen->subs, copy_sub(sub));
	}
	syncpool_state_unlock();

	PushActiveSnapshot(GetLatestSnapshot());
	return seen;
}

void
syncpool_observe_end(void)
{
	PopActiveSnapshot();
}

static bool
may_observe_owner(Oid owner)
{
	return has_privs_of_role(GetUserId(), ROLE_PG_MONITOR) ||
		   (OidIsValid(owner) && has_privs_of_role(GetUserId(), owner));
}

bool
syncpool_may_observe(Oid subid)
{
	return may_observe_owner(
		GetSysCacheOid1(SUBSCRIPTIONOID, Anum_pg_subscription_subowner, ObjectIdGetDatum(subid)));
}

static void
find_core_workers(SyncpoolObserved *sub)
{
	LWLockAcquire(LogicalRepWorkerLock, LW_SHARED);
	foreach_ptr(LogicalRepWorker, worker, logicalrep_workers_find(sub->subid, true, false))
	{
		if (syncpool_is_leader_apply_worker(worker))
			sub->apply_pid = worker->proc->pid;
		else if (OidIsValid(worker->relid))
		{
			sub->core_pids = lappend_int(sub->core_pids, worker->proc->pid);
			sub->core_relids = lappend_oid(sub->core_relids, worker->relid);
		}
	}
	LWLockRelease(LogicalRepWorkerLock);
}

/*
 * The worker's line of context has the table's name in quotes.  Without one, the
 * error may be about any of the subscription's tables.
 */
static bool
may_read_failing_table(Oid subid, const char *summary)
{
	const char *context = strrchr(summary, '\n');
	bool any_named = false;
	bool reads_named = true;
	bool reads_all = true;

	foreach_ptr(SubscriptionRelState, table, GetSubscriptionRelations(subid, false))
	{
		Oid relid = table->relid;
		bool named = context && strstr(context, psprintf("\"%s\"", syncpool_table_label(relid)));
		bool reads = syncpool_may_read(relid);

		any_named |= named;
		reads_named &= reads || !named;
		reads_all &= reads;
	}
	return any_named ? reads_named : reads_all;
}

void
syncpool_observe_apply_worker(Oid subid, SyncpoolApplyState *state)
{
	syncpool_apply_state_read(subid, state);
	if (state->error_at != 0)
	{
		bool with_values = superuser() ||
						   may_read_failing_table(subid,
												  syncpool_error_version(state->error, false));

		strlcpy(state->error, syncpool_error_version(state->error, with_values),
				sizeof(state->error));
	}
}

/* Gathers what is known of one subscription and its workers. */
static SyncpoolObserved *
observe(const SyncpoolSeen *seen, Form_pg_subscription form)
{
	static const SyncpoolSeenSub no_entry;
	SyncpoolObserved *sub = palloc0(sizeof(SyncpoolObserved));

	sub->subid = form->oid;
	sub->name = form->subname;
	sub->enabled = form->subenabled;
	sub->pooled = syncpool_is_pooled(sub->subid);
	sub->seen = seen;
	sub->shared = &no_entry;

	foreach_ptr(SyncpoolSeenSub, shared, seen->subs)
	{
		if (shared->subid == sub->subid)
			sub->shared = shared;
	}
	foreach_ptr(SyncpoolSeenWorker, worker, seen->workers)
	{
		if (worker->subid == sub->subid)
			sub->workers = lappend(sub->workers, worker);
	}
	find_core_workers(sub);
	syncpool_observe_apply_worker(sub->subid, &sub->apply);
	return sub;
}

List *
syncpool_observe_subscriptions(const SyncpoolSeen *seen, Oid subid)
{
	List *subs = NIL;

	foreach_ptr(HeapTupleData, tuple,
				syncpool_system_rows(SubscriptionRelationId, InvalidOid, 0, 0, GetActiveSnapshot()))

	{
		Form_pg_subscription form = (Form_pg_subscription) GETSTRUCT(tuple);

		if (form->subdbid == MyDatabaseId && (!OidIsValid(subid) || form->oid == subid) &&
			may_observe_owner(form->subowner))
			subs = lappend(subs, observe(seen, form));
	}
	return subs;
}

char *
syncpool_table_label(Oid relid)
{
	char *relname = get_rel_name(relid);
	char *nspname = get_namespace_name(get_rel_namespace(relid));

	if (!relname || !nspname)
		return psprintf("%u", relid);
	return psprintf("%s.%s", nspname, relname);
}
