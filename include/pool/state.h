/*
 * state.h
 *	  The pool's shared memory.
 *
 * All of it can be rebuilt from the catalogs.  One LWLock guards every field
 * that is not atomic.  Nobody waits or talks to the publisher under it.
 */
#ifndef SYNCPOOL_STATE_H
#define SYNCPOOL_STATE_H

#include "access/xlogdefs.h"
#include "port/atomics.h"
#include "storage/condition_variable.h"
#include "storage/latch.h"
#include "storage/lwlock.h"
#include "utils/dsa.h"

#include "base/settings.h"
#include "pool/plan.h"

#define SYNCPOOL_SENTENCE 400
#define SYNCPOOL_SAMPLES 16

typedef enum SyncpoolTask
{
	SYNCPOOL_TASK_NONE,
	SYNCPOOL_TASK_SURVEY,  /* tidy up, and post the subscription's queue */
	SYNCPOOL_TASK_CONNECT, /* get ready for the tables that another is surveying */
	SYNCPOOL_TASK_BATCH,   /* sync these tables */
	SYNCPOOL_TASK_PART,	   /* do one part of another worker's table */
	SYNCPOOL_TASK_ANALYZE, /* gather statistics for these tables */
} SyncpoolTask;

typedef enum SyncpoolPhase
{
	SYNCPOOL_PHASE_STARTING, /* also: surveying, tidying up, connecting */
	SYNCPOOL_PHASE_IDLE,
	SYNCPOOL_PHASE_COPYING,
	SYNCPOOL_PHASE_INDEXING,
	SYNCPOOL_PHASE_CATCHING_UP,
	SYNCPOOL_PHASE_ANALYZING,
} SyncpoolPhase;

/* How far a subscription had got at one moment. */
typedef struct SyncpoolSample
{
	TimestampTz at; /* 0 if unused */
	int64 bytes;
	int64 tables;
} SyncpoolSample;

/* A subscription that has work for the pool. */
typedef struct SyncpoolSub
{
	Oid subid; /* invalid if the entry is free */
	Oid dbid;

	int workers;		 /* from syncpool.set_workers(), or 0 */
	uint32 change_count; /* goes up whenever a command changes its tables */
	bool as_created;	 /* no command has done so since its slot was created */
	bool needs_survey;
	bool end_backoff;  /* the next survey makes failing tables due */
	Oid culprit;	   /* the table at hand when a worker last died */
	dsa_pointer queue; /* SyncpoolItem[nitems], in order */
	int nitems;
	int surveyed;		 /* how many of them needed syncing */
	int max_locks;		 /* for one batch */
	bool costly_batches; /* each batch has a long wait: make them large */
	bool last_was_large;

	int failures;				/* failures running that were no table's fault */
	TimestampTz launch_after;	/* no new worker before this */
	TimestampTz held_until;		/* no new assignment before this */
	TimestampTz draining_until; /* no table is begun before this */
	TimestampTz last_launch;
	TimestampTz starved_since; /* of background worker slots, or 0 */
	bool starvation_logged;

	/* Sentences for waiting_for; empty if they do not apply. */
	char short_of[SYNCPOOL_SENTENCE];	  /* why it gets no (more) workers */
	char waiting_for[SYNCPOOL_SENTENCE];  /* why tables were last put back */
	char last_failure[SYNCPOOL_SENTENCE]; /* the last of those failures */

	TimestampTz log_window; /* failures are logged at a limited rate */
	int log_count;

	/* Since the current sync began; started_at is 0 between syncs. */
	TimestampTz started_at;
	int64 tables_done;
	int64 rows_done;
	int64 index_entries; /* of the finished index builds, and their time */
	int64 index_usecs;
	pg_atomic_uint64 bytes_read;
	pg_atomic_uint64 rate_clock; /* when the bytes read so far are paid for */

	/* One a second while a sync runs, the newest first. */
	SyncpoolSample samples[SYNCPOOL_SAMPLES];
} SyncpoolSub;

/* A table in a worker's hands. */
typedef struct SyncpoolAssigned
{
	SyncpoolItem item;

	/* The copy under way, helpers' parts included; zero once it is undone. */
	pg_atomic_uint64 rows;
	pg_atomic_uint64 bytes;
	pg_atomic_uint64 rows_expected; /* from a sample of a large table, or 0 */

	/* The index builds that its stage needs, if it has one. */
	int leaves;
	int builds_left;
	TimestampTz building_since; /* when one last began or ended, or 0 */
} SyncpoolAssigned;

/* Work on one table that its worker shares out in parts. */
typedef struct SyncpoolJob
{
	uint32 serial;
	bool open;
	bool declined;			 /* a helper could not join in: send no more */
	dsa_pointer description; /* int64 costs[nparts], and then the text */
	size_t text_offset;
	int nparts;
	int next_part;
	int nreturned; /* parts that helpers gave back untouched */
	int returned[SYNCPOOL_MAX_POOL_SIZE];
	int failure_code; /* SQLSTATE of a helper's failure, or 0 */
	char failure[SYNCPOOL_SENTENCE];
} SyncpoolJob;

/* A worker slot. */
typedef struct SyncpoolWorker
{
	bool in_use;
	uint32 generation; /* goes up with each use of the worker slot */
	pid_t pid;		   /* 0 until the process has attached */
	Latch *latch;
	SyncpoolSub *sub;
	Oid userid;
	int key; /* which of the subscription's replication slots is its own */
	TimestampTz launched_at;
	TimestampTz idle_since;
	TimestampTz resting_until; /* after a failure that was no table's fault */

	bool dismissed;		  /* to exit once it has no task */
	bool terminated;	  /* the terminate signal came from us */
	TimestampTz evict_at; /* terminate it if it is still here then, or 0 */

	SyncpoolTask task;
	TimestampTz yield_by; /* set if its analysis is to make way */
	uint32 task_change_count;
	int head_starts; /* workers that may yet be started for what its survey will queue */
	bool task_is_large;
	int ntables;
	SyncpoolAssigned tables[SYNCPOOL_MAX_BATCH];

	/* For SYNCPOOL_TASK_PART. */
	struct SyncpoolWorker *job_owner;
	uint32 job_serial;
	int job_part;
	dsm_handle job_sort; /* if valid, there is no part, but this sort to help with */

	SyncpoolJob job;

	/* The sort of the index that it is building, and how many more workers may join that. */
	dsm_handle sort;
	int sorters_wanted;

	/* For the views. */
	SyncpoolPhase phase;
	Oid relid;	   /* the table at hand, if any */
	bool has_slot; /* the names for its key are recorded and in use */
	int64 tables_done;
	char waiting_for[SYNCPOOL_SENTENCE];
} SyncpoolWorker;

typedef struct SyncpoolStreamStart
{
	XLogRecPtr position;
	TransactionId catalog_xmin; /* of its slot, just before */
} SyncpoolStreamStart;

/* One of core's worker slots; see src/apply/applier.c. */
typedef struct SyncpoolApplier
{
	const void *slot; /* NULL while the entry is unused */
	uint16 generation;
	uint64 options;
	bool streaming;
	SyncpoolStreamStart start;
	bool restart_wanted; /* the worker reads this without the lock */
	XLogRecPtr restart_at;
} SyncpoolApplier;

typedef struct SyncpoolState
{
	LWLock *lock;
	ConditionVariable task_ended;
	Latch *launcher;			  /* NULL while no launcher runs */
	uint64 wakeups;				  /* counts the reasons for the launcher to look again */
	bool rescan;				  /* some subscription with work may have no entry */
	pg_atomic_uint32 max_rate;	  /* the setting, as the launcher last read it */
	pg_atomic_uint64 notes_until; /* a time; see src/apply/notes.c */
	int origins;				  /* how many the pool may use, as last counted; see origins.c */
	int area_tranche;
	bool has_area;
	dsa_handle area;
	int nsubs;
	SyncpoolSub *subs;
	SyncpoolWorker *workers;   /* syncpool_max_workers of them */
	SyncpoolApplier *appliers; /* max_logical_replication_workers of them */
	uint8 ready_names[4096];   /* see src/control/reuse.c */
} SyncpoolState;

/* NULL unless the library was preloaded. */
extern SyncpoolState *syncpool_state;

/* NOLINTBEGIN(bugprone-macro-parentheses): the argument is a declarator */
#define syncpool_foreach_worker(worker) \
	for (SyncpoolWorker *worker = syncpool_state->workers; \
		 worker < syncpool_state->workers + syncpool_max_workers; worker++) \
		if (worker->in_use)

#define syncpool_foreach_sub(sub) \
	for (SyncpoolSub *sub = syncpool_state->subs; \
		 sub < syncpool_state->subs + syncpool_state->nsubs; sub++) \
		if (OidIsValid(sub->subid))
/* NOLINTEND(bugprone-macro-parentheses) */

extern void syncpool_state_install(void);
extern void syncpool_state_lock(LWLockMode mode);
extern void syncpool_state_unlock(void);

/* The dynamic area for queues and jobs.  Call it once without the lock. */
extern dsa_area *syncpool_area(void);

/* The rest need the lock: exclusively, unless they only read. */
extern SyncpoolSub *syncpool_sub_find(Oid subid);
extern SyncpoolSub *syncpool_sub_enter(Oid dbid, Oid subid);
extern void syncpool_sub_remove(SyncpoolSub *sub);
extern SyncpoolItem *syncpool_sub_items(const SyncpoolSub *sub);
extern void syncpool_sub_back_off(SyncpoolSub *sub, const char *why);

/* How many workers it is allowed; 0 holds its tables back. */
extern int syncpool_sub_allowed_workers(const SyncpoolSub *sub);

/* How many of those the pool is large enough for; at least 1. */
extern int syncpool_sub_usable_workers(const SyncpoolSub *sub);

extern void syncpool_sentence_set(char *field, const char *sentence);

extern void syncpool_launcher_wake(void);
extern void syncpool_worker_dismiss(SyncpoolWorker *worker);
extern void syncpool_worker_terminate(SyncpoolWorker *worker);
extern void syncpool_worker_end_task(SyncpoolWorker *worker);
extern void syncpool_worker_vacate(SyncpoolWorker *worker, bool orderly);
extern bool syncpool_worker_helps(const SyncpoolWorker *helper, const SyncpoolWorker *owner);
extern void syncpool_job_close(SyncpoolWorker *owner);
extern void syncpool_job_fail(SyncpoolWorker *helper, int code, const char *message);

/* The size from which a table is a batch of its own. */
extern int64 syncpool_large_bytes(void);

#endif /* SYNCPOOL_STATE_H */
