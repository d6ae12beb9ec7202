/*
 * job.c
 *	  Sharing the work on a durable stage with other workers.
 *
 * The worker that has the table is the job's owner.  A helper never waits for a
 * table's lock, on either server: it could end up behind DDL that waits for the
 * owner, while the owner waits for it.
 */
#include "postgres.h"

#include "storage/lmgr.h"

#include "base/stop_point.h"
#include "base/xact.h"
#include "load/job.h"
#include "server/index.h"
#include "session/session.h"
#include "target/lock.h"

typedef struct Help
{
	SyncpoolPartDoer copier;
	SyncpoolPartDoer indexer;
	bool begun;
} Help;

static void
commit_part(void)
{
	SYNCPOOL_STOP_POINT("before-part-commit", NULL);
	syncpool_xact_commit();
	SYNCPOOL_STOP_POINT("after-part-commit", NULL);
}

static void
help(void *arg)
{
	Help *state = arg;
	SyncpoolAssigned *table = &syncpool_me->job_owner->tables[0];
	Oid relid = table->item.relid;
	char *description;
	LOCKTAG tag;

	/* Our rows need an origin, but no slot of ours. */
	syncpool_xact_begin();
	syncpool_subscription_lock();
	syncpool_subscription_check();
	syncpool_session_record_names();
	syncpool_xact_commit();
	syncpool_session_open_origin();
	(void) syncpool_session_conn();

	/* If the job is still on once we have the lock, whoever wants the stage will wait for us. */
	syncpool_xact_begin();
	syncpool_stage_lock_tag(&tag, syncpool_session.subid, relid);
	(void) LockAcquire(&tag, ShareLock, false, false);
	if ((description = syncpool_job_description()) != NULL)
	{
		List *job = stringToNode(description);
		bool copies = boolVal(list_nth(job, SYNCPOOL_JOB_COPIES));
		const char *relname = strVal(list_nth(job, SYNCPOOL_JOB_RELNAME));

		SYNCPOOL_STOP_SCOPE(relname);
		SYNCPOOL_STOP_POINT("before-helper-part", NULL);
		syncpool_session_report(copies ? SYNCPOOL_PHASE_COPYING : SYNCPOOL_PHASE_INDEXING, relid,
								psprintf("%s a part of %s.%s", copies ? "copying" : "indexing",
										 strVal(list_nth(job, SYNCPOOL_JOB_NSPNAME)), relname));

		state->begun = true;
		if (syncpool_me->job_sort != DSM_HANDLE_INVALID)
			syncpool_index_help(syncpool_me->job_sort);
		else if (syncpool_lock_tree(relid, RowExclusiveLock) == NIL ||
				 !(copies ? state->copier : state->indexer)(job, syncpool_me->job_part, table,
															true))
			syncpool_job_decline();
	}
	commit_part();
}

ErrorData *
syncpool_job_help(SyncpoolPartDoer copier, SyncpoolPartDoer indexer)
{
	Help state = {copier, indexer, false};
	ErrorData *error = syncpool_attempt(help, &state);

	SYNCPOOL_STOP_SCOPE(NULL);
	if (error == NULL)
		return NULL;

	syncpool_session_reset();
	if (!state.begun)
	{
		syncpool_job_decline();
		return error;
	}
	syncpool_job_report_failure(error->sqlerrcode,
								error->detail ? psprintf("%s (%s)", error->message, error->detail) :
												error->message);
	return NULL;
}

/*
 * While helpers are at work we help with their sorts, and then wait for them in the lock
 * manager, so that the deadlock detector sees us.  A helper sets our latch when it has begun and
 * when it ends.
 */
static int
take_part(Oid relid)
{
	int part;

	while ((part = syncpool_job_take()) == SYNCPOOL_JOB_BUSY)
	{
		dsm_handle sort = syncpool_sort_accept();
		LOCKTAG tag;
		int holders;

		if (sort != DSM_HANDLE_INVALID)
		{
			syncpool_xact_begin();
			syncpool_index_help(sort);
			syncpool_xact_commit();
			continue;
		}
		syncpool_stage_lock_tag(&tag, syncpool_session.subid, relid);
		syncpool_xact_begin();
		(void) GetLockConflicts(&tag, ExclusiveLock, &holders);
		if (holders > 0)
			WaitForLockers(tag, ExclusiveLock, false);
		syncpool_xact_commit();
		if (holders == 0)
			syncpool_sleep(SYNCPOOL_WAIT_WORKERS, -1);
	}
	return part;
}

void
syncpool_job_run(List *job, const int64 *costs, SyncpoolPartDoer doer, const SyncpoolLoad *load,
				 TimestampTz deadline)
{
	int nparts = list_length(list_nth(job, SYNCPOOL_JOB_PARTS));

	if (nparts == 0)
		return;

	syncpool_job_open(nodeToString(job), nparts, costs, load->shared);
	for (int part = 0; part != SYNCPOOL_JOB_DONE; part = take_part(load->relid))
	{
		syncpool_xact_begin();
		(void) doer(job, part, load->counters, false);
		commit_part();
		if (deadline == 0 || syncpool_until(deadline) > 0)
			continue;
		if (load->at_deadline == NULL || (deadline = load->at_deadline(load->deadline_arg)) == 0)
			syncpool_job_curtail();
	}
}
