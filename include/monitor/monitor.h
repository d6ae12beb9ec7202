/*
 * monitor.h
 *	  What the views and syncpool.wait() know about a sync.
 *
 * A reader copies shared memory first and takes a new snapshot second.  Work
 * reaches the catalog before it leaves shared memory, so in that order nothing
 * is missed, whatever the isolation level of the reader's transaction.
 */
#ifndef SYNCPOOL_MONITOR_H
#define SYNCPOOL_MONITOR_H

#include "access/xlogdefs.h"
#include "nodes/pg_list.h"

#include "apply/state.h"
#include "catalog/watches.h"
#include "pool/state.h"

/* The copies of shared memory; state.h describes the fields. */
typedef struct SyncpoolSeenTable
{
	Oid relid;
	int64 rows;
	int64 bytes;
	int64 rows_expected;
} SyncpoolSeenTable;

typedef struct SyncpoolSeenWorker
{
	int id;
	pid_t pid; /* 0 while it is being launched */
	Oid dbid;
	Oid subid;
	int key;
	SyncpoolTask task;
	SyncpoolPhase phase;
	Oid relid;
	bool has_slot;
	int64 tables_done;
	char waiting_for[SYNCPOOL_SENTENCE];
	int ntables; /* 0 unless its task is a batch */
	SyncpoolSeenTable *tables;
} SyncpoolSeenWorker;

typedef struct SyncpoolSeenSub
{
	Oid subid;
	TimestampTz started_at;
	char short_of[SYNCPOOL_SENTENCE];
	char waiting_for[SYNCPOOL_SENTENCE];
	char last_failure[SYNCPOOL_SENTENCE];

	/* The present moment, then the launcher's samples. */
	SyncpoolSample samples[1 + SYNCPOOL_SAMPLES];
} SyncpoolSeenSub;

typedef struct SyncpoolSeen
{
	bool has_launcher;
	uint32 max_rate;
	List *workers; /* of the whole cluster */
	List *subs;	   /* of this database */
} SyncpoolSeen;

/* A subscription that the current user may see. */
typedef struct SyncpoolObserved
{
	Oid subid;
	NameData name;
	bool enabled;
	bool pooled;
	const SyncpoolSeen *seen;
	const SyncpoolSeenSub *shared; /* all zeroes if the pool has no entry */
	List *workers;				   /* its SyncpoolSeenWorkers */
	pid_t apply_pid;			   /* 0 if the apply worker is not running */
	List *core_pids;			   /* of core's table synchronization workers */
	List *core_relids;			   /* and their tables */
	SyncpoolApplyState apply;
} SyncpoolObserved;

typedef enum SyncpoolTableState
{
	SYNCPOOL_TABLE_QUEUED,
	SYNCPOOL_TABLE_COPYING,
	SYNCPOOL_TABLE_INDEXING,
	SYNCPOOL_TABLE_CATCHING_UP,
	SYNCPOOL_TABLE_FAILING,
	SYNCPOOL_TABLE_SYNCED,
	SYNCPOOL_TABLE_VERIFYING, /* the apply worker has it, and it is in doubt */
	SYNCPOOL_TABLE_READY,
	SYNCPOOL_TABLE_STATES
} SyncpoolTableState;

/* A subscribed table. */
typedef struct SyncpoolTableStatus
{
	Oid relid;
	SyncpoolTableState state;
	XLogRecPtr synced_at; /* for a table that is synced or ready */
	pid_t pid;			  /* of the worker that has it, or 0 */
	bool counted;		  /* false if core copies or copied it */
	bool copied;		  /* rows and bytes are final */
	int64 rows;
	int64 bytes;
	int64 rows_expected; /* or 0 */
	int64 source_bytes;	 /* or -1 */
	char *slot_name;
	int32 attempts;
	char *last_error;
	TimestampTz next_attempt_at;
	const char *doubt; /* why one that the apply worker has is verifying or failing */
} SyncpoolTableStatus;

typedef struct SyncpoolCensus
{
	int ntables;
	SyncpoolTableStatus *tables; /* in order of OID */
	int in_state[SYNCPOOL_TABLE_STATES];
	int unsynced; /* those that the apply worker does not have yet */
} SyncpoolCensus;

/* Any of the numbers is negative if it is not known. */
typedef struct SyncpoolProgress
{
	int64 rows_copied;
	int64 bytes_copied;
	int64 bytes_total;
	int permille;
	int64 bytes_per_second;
	int64 eta; /* seconds */
} SyncpoolProgress;

/* observe.c: between these two calls a new snapshot is the active one. */
extern SyncpoolSeen *syncpool_observe_begin(void);
extern void syncpool_observe_end(void);

/* May the current user see this subscription, of whichever database? */
extern bool syncpool_may_observe(Oid subid);

/* The SyncpoolObserved of this database, or only the one with a valid subid. */
extern List *syncpool_observe_subscriptions(const SyncpoolSeen *seen, Oid subid);

/* With as much of its error as the current user may see. */
extern void syncpool_observe_apply_worker(Oid subid, SyncpoolApplyState *state);

/* A local table's qualified name; its OID if it has been dropped. */
extern char *syncpool_table_label(Oid relid);

/* census.c */
extern SyncpoolCensus *syncpool_census_take(const SyncpoolObserved *sub);

/* progress.c */
extern SyncpoolProgress syncpool_progress_of(const SyncpoolObserved *sub,
											 const SyncpoolCensus *census);

/* obstacles.c: text to follow the words "waiting for", or NULL. */
extern char *syncpool_worker_obstacle(const SyncpoolSeenWorker *worker);
extern char *syncpool_sub_obstacles(const SyncpoolObserved *sub, const SyncpoolCensus *census);

#endif /* SYNCPOOL_MONITOR_H */
