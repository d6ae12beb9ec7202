/*
 * job.h
 *	  Sharing the work on a durable stage with other workers.
 */
#ifndef SYNCPOOL_LOAD_JOB_H
#define SYNCPOOL_LOAD_JOB_H

#include "load/load.h"

/* A job is a List that begins with these nodes.  What follows depends on its kind. */
enum
{
	SYNCPOOL_JOB_COPIES,  /* Boolean: are its parts rows, or indexes? */
	SYNCPOOL_JOB_NSPNAME, /* String */
	SYNCPOOL_JOB_RELNAME, /* String */
	SYNCPOOL_JOB_PARTS,	  /* List */
	SYNCPOOL_JOB_DETAILS
};

/*
 * Does one part in the caller's transaction, with the table locked.  A helper
 * returns false, having done nothing, rather than wait for a table's lock.
 */
typedef bool (*SyncpoolPartDoer)(List *job, int part, SyncpoolAssigned *table, bool helping);

/*
 * Does the parts that no helper does, each in a transaction of its own, and
 * returns when all are committed.  Parts that have not been begun by the
 * deadline (0 for none) are left out, unless the load extends it.  The session
 * must have the table locked.  For the costs, see syncpool_job_open().
 */
extern void syncpool_job_run(List *job, const int64 *costs, SyncpoolPartDoer doer,
							 const SyncpoolLoad *load, TimestampTz deadline);

/* A helper's task.  Returns its error if that was no fault of the table's. */
extern ErrorData *syncpool_job_help(SyncpoolPartDoer copier, SyncpoolPartDoer indexer);

#endif /* SYNCPOOL_LOAD_JOB_H */
