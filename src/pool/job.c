/*
 * job.c
 *	  Work on one table that its worker, the owner, shares out in parts.
 *
 * The launcher gives parts to workers that would otherwise be idle, one at a
 * time.  The owner does every part that nobody else has, so a job needs no
 * helper to finish.  What a part is, the pool does not know.  When no part is left,
 * idle workers help with the sorts of those that are under way.
 */
#include "postgres.h"

#include "pool/member.h"

void
syncpool_job_open(const char *description, int nparts, const int64 *costs, bool shared_out)
{
	SyncpoolJob *job = &syncpool_me->job;
	size_t size = strlen(description) + 1;
	dsa_pointer shared = dsa_allocate(syncpool_area(), nparts * sizeof(int64) + size);
	int64 *shared_costs = dsa_get_address(syncpool_area(), shared);

	for (int part = 0; part < nparts; part++)
		shared_costs[part] = costs ? costs[part] : PG_INT64_MAX;
	memcpy(shared_costs + nparts, description, size);

	syncpool_state_lock(LW_EXCLUSIVE);
	Assert(!job->open);
	job->serial++;
	job->open = true;
	job->declined = !shared_out;
	job->description = shared;
	job->text_offset = nparts * sizeof(int64);
	job->nparts = nparts;
	job->next_part = 1;
	job->nreturned = 0;
	job->failure_code = 0;
	syncpool_launcher_wake();
	syncpool_state_unlock();
}

/*
 * The owner's next part, SYNCPOOL_JOB_BUSY or SYNCPOOL_JOB_DONE, which closes
 * the job.  Raises a helper's failure.
 */
int
syncpool_job_take(void)
{
	SyncpoolJob *job = &syncpool_me->job;
	int part = SYNCPOOL_JOB_DONE;
	int failure_code;

	syncpool_state_lock(LW_EXCLUSIVE);
	syncpool_foreach_worker(helper)
	{
		if (syncpool_worker_helps(helper, syncpool_me))
			part = SYNCPOOL_JOB_BUSY;
	}
	if (job->nreturned > 0)
		part = job->returned[--job->nreturned];
	else if (job->next_part < job->nparts)
		part = job->next_part++;

	failure_code = job->failure_code;
	if (part == SYNCPOOL_JOB_DONE || failure_code != 0)
		syncpool_job_close(syncpool_me);
	syncpool_state_unlock();

	if (failure_code != 0)
		ereport(ERROR, errcode(failure_code), errmsg_internal("%s", job->failure));
	return part;
}

/* Hands out no more parts. */
void
syncpool_job_curtail(void)
{
	syncpool_state_lock(LW_EXCLUSIVE);
	syncpool_me->job.nparts = syncpool_me->job.next_part;
	syncpool_state_unlock();
}

void
syncpool_job_cancel(void)
{
	syncpool_state_lock(LW_EXCLUSIVE);
	syncpool_job_close(syncpool_me);
	syncpool_state_unlock();
}

char *
syncpool_job_description(void)
{
	SyncpoolWorker *owner = syncpool_me->job_owner;
	char *description = NULL;

	syncpool_state_lock(LW_SHARED);
	if (syncpool_worker_helps(syncpool_me, owner) && owner->job.failure_code == 0)
	{
		description = pstrdup((char *) dsa_get_address(syncpool_area(), owner->job.description) +
							  owner->job.text_offset);
		SetLatch(owner->latch);
	}
	syncpool_state_unlock();
	return description;
}

/* Gives the part back untouched, and leaves the rest of the job to its owner. */
void
syncpool_job_decline(void)
{
	SyncpoolWorker *owner = syncpool_me->job_owner;

	syncpool_state_lock(LW_EXCLUSIVE);
	if (syncpool_worker_helps(syncpool_me, owner))
	{
		if (syncpool_me->job_sort == DSM_HANDLE_INVALID)
			owner->job.returned[owner->job.nreturned++] = syncpool_me->job_part;
		owner->job.declined = true;
		SetLatch(owner->latch);
		syncpool_me->job_serial--;
	}
	syncpool_state_unlock();
}

void
syncpool_job_report_failure(int code, const char *message)
{
	syncpool_state_lock(LW_EXCLUSIVE);
	syncpool_job_fail(syncpool_me, code, message);
	syncpool_state_unlock();
}

void
syncpool_sort_invite(dsm_handle sort)
{
	int others = syncpool_usable_workers() - 1;

	syncpool_state_lock(LW_EXCLUSIVE);
	syncpool_me->sort = sort;
	syncpool_me->sorters_wanted = sort == DSM_HANDLE_INVALID ? 0 : others;
	syncpool_launcher_wake();
	syncpool_state_unlock();
}

dsm_handle
syncpool_sort_accept(void)
{
	dsm_handle sort = DSM_HANDLE_INVALID;

	syncpool_state_lock(LW_EXCLUSIVE);
	syncpool_foreach_worker(helper)
	{
		if (syncpool_worker_helps(helper, syncpool_me) && helper->sorters_wanted > 0)
		{
			helper->sorters_wanted--;
			sort = helper->sort;
			break;
		}
	}
	syncpool_state_unlock();
	return sort;
}
