/*
 * member.h
 *	  The pool as a worker sees it.
 */
#ifndef SYNCPOOL_MEMBER_H
#define SYNCPOOL_MEMBER_H

#include "nodes/bitmapset.h"
#include "nodes/pg_list.h"

#include "pool/state.h"

/*
 * This process's worker slot.  Its sub, userid and key never change, and its
 * task and tables are the worker's own from await to finish.
 */
extern SyncpoolWorker *syncpool_me;

/* What a survey starts from. */
typedef struct SyncpoolSurvey
{
	List *assigned;	 /* OIDs of tables to leave alone */
	Bitmapset *keys; /* that workers hold */
	bool end_backoff;
	Oid culprit;
} SyncpoolSurvey;

/* Returns false if the launcher has given up on this process. */
extern bool syncpool_member_attach(Datum arg);

/* SYNCPOOL_TASK_NONE if the worker is dismissed, or woken without a task. */
extern SyncpoolTask syncpool_member_await(long milliseconds);
extern bool syncpool_member_is_dismissed(void);
extern void syncpool_member_finish(void);

/* Takes no more tasks. */
extern void syncpool_member_resign(void);

/* Our slot was needed at this change count.  If it has gone up at exit, a survey follows. */
extern void syncpool_member_keep_slot(uint32 change_count);

/* Exits, having left nothing for a survey to do. */
extern void syncpool_member_exit(void) __attribute__((noreturn));

/* Exits at once, and leaves the rest to a survey. */
extern void syncpool_member_quit(void) __attribute__((noreturn));

/* Exits, and forgets the queue: the subscription is not the pool's. */
extern void syncpool_member_abandon(void) __attribute__((noreturn));

/* The task failed through no table's fault: rest before the next one. */
extern void syncpool_member_back_off(const char *why);
extern void syncpool_member_request_survey(void);
extern void syncpool_member_shrink_batches(void);
extern uint32 syncpool_member_change_count(void);
extern bool syncpool_member_as_created(void);
extern bool syncpool_member_sync_is_over(void);

/* May another failure be logged?  *last says that the next few may not. */
extern bool syncpool_member_may_log(bool *last);

extern void syncpool_member_begin_survey(SyncpoolSurvey *survey);

/* Passes on what syncpool.set_workers() has recorded, which the launcher cannot read. */
extern void syncpool_member_set_workers(int workers);

/* How many workers our subscription can have; at least 1. */
extern int syncpool_usable_workers(void);

/* Has the launcher start the other workers while our survey goes on. */
extern void syncpool_member_expect_work(void);

/* Replaces the queue.  Returns true if this starts a sync. */
extern bool syncpool_member_post_queue(const SyncpoolItem *items, int nitems, bool costly_batches);

/* For the views. */
extern void syncpool_member_report(SyncpoolPhase phase, Oid relid);
extern void syncpool_member_report_slot(bool has_slot);
extern void syncpool_member_report_wait(const char *sentence);
extern void syncpool_member_report_postponed(const char *sentence);
extern void syncpool_member_report_synced(int tables, int64 rows);

/* A staged table's index builds: how many are to come, and that one begins or has ended. */
extern void syncpool_member_expect_builds(SyncpoolAssigned *table, int leaves, int builds);
extern TimestampTz syncpool_member_begin_build(SyncpoolAssigned *table);
extern void syncpool_member_end_build(SyncpoolAssigned *table, TimestampTz began);

/* Counts copied data, and sleeps as long as syncpool.max_rate demands. */
extern void syncpool_member_count(SyncpoolAssigned *table, int64 rows, int64 bytes);

/* job.c: sharing the table at hand with other workers */
#define SYNCPOOL_JOB_DONE (-1)
#define SYNCPOOL_JOB_BUSY (-2) /* helpers have all that is left */

/*
 * For the owner, to whom part 0 is reserved.  Of all jobs' next parts, a helper gets the
 * costliest.  Without costs, these come before all others.
 */
extern void syncpool_job_open(const char *description, int nparts, const int64 *costs,
							  bool shared_out);
extern int syncpool_job_take(void);
extern void syncpool_job_curtail(void);
extern void syncpool_job_cancel(void);

/* For a helper.  Asking for the description, NULL if the job has ended, wakes the owner. */
extern char *syncpool_job_description(void);
extern void syncpool_job_decline(void);
extern void syncpool_job_report_failure(int code, const char *message);

/* For whoever does a part: asks idle workers to help with this sort, or with none any more. */
extern void syncpool_sort_invite(dsm_handle sort);

/* For an owner that has no part left: a helper's sort to help with, or DSM_HANDLE_INVALID. */
extern dsm_handle syncpool_sort_accept(void);

#endif /* SYNCPOOL_MEMBER_H */
