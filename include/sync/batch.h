/*
 * batch.h
 *	  The tables that a worker has been assigned, and the steps that sync them.
 *
 * driver.c calls the steps in order, and no step calls it or a later step.
 */
#ifndef SYNCPOOL_BATCH_H
#define SYNCPOOL_BATCH_H

#include "catalog/records.h"
#include "load/changed.h"
#include "load/load.h"
#include "session/session.h"
#include "sync/errors.h"
#include "sync/fingerprint.h"
#include "target/purge.h"

/* Why a table has left its batch without being synced. */
typedef enum SyncpoolExit
{
	SYNCPOOL_NO_EXIT,
	SYNCPOOL_RETURNED, /* through no fault of its own */
	SYNCPOOL_OUTDATED, /* its copy cannot be made exact, and is to be made again */
	SYNCPOOL_WAITING,  /* for a transaction on the publisher */
	SYNCPOOL_LOCKED,   /* by somebody, on either server */
	SYNCPOOL_FAILED
} SyncpoolExit;

typedef struct SyncpoolTable
{
	Oid relid;
	SyncpoolAssigned *assigned;
	SyncpoolRecord record; /* as it will be when our transaction commits */
	SyncpoolSource source; /* its names are those of the local table at the claim */

	/* Only state.c sets these. */
	SyncpoolSyncState state;
	bool claimed;
	SyncpoolExit exit;
	char *obstacle;		/* if it is outdated, waiting or locked */
	ErrorData *error;	/* if it has failed */
	char *failed_while; /* the remote transaction that it failed in, if any */
	SyncpoolRestartRecord restarts;

	/* From its admission on. */
	SyncpoolFingerprint *fingerprint;
	SyncpoolReading reading; /* the latest */
	bool adopted;			 /* the fingerprint is younger than the copy */

	/* For the copy. */
	SyncpoolStage *stage;		   /* that has its rows, until they are in place */
	SyncpoolChanged *changed_keys; /* if it is copied in rounds */
	List *writers;				   /* the transactions that wrote its rows, as OIDs */

	/* For catch-up. */
	SyncpoolSnapshot *snapshot;
	List *tree;				 /* as it was last locked */
	SyncpoolXidSet own_xids; /* the pool's writers of it, once catch-up has needed them */
	bool fires_triggers;
	bool locked;	  /* by the open transaction */
	bool changed;	  /* by the open transaction */
	bool mapped;	  /* in core's relation map, by the open transaction */
	bool redescribed; /* by the stream, or has other partitions, since it was last mapped */
	bool noted;		  /* its fingerprint has new events, from the open transaction */
	bool recounting;  /* the open transaction is to take rows_held from the statistics ... */
	int64 count_base; /* ... by adding this */
} SyncpoolTable;

typedef enum SyncpoolBatchKind
{
	SYNCPOOL_SHARED_BATCH, /* several small tables, none of which may hold up the others */
	SYNCPOOL_SINGLE_BATCH, /* one table, which may be large and may wait for locks */
	SYNCPOOL_CORE_BATCH	   /* one table that core copied, and that catches up from core's slot */
} SyncpoolBatchKind;

/* The snapshot that a batch is copied under. */
typedef struct SyncpoolCopyPoint
{
	char *snapshot;		 /* NULL if it stands exactly at position */
	XLogRecPtr position; /* from which the stream completes it */
	XLogRecPtr end;		 /* no commit from here on is in it */
} SyncpoolCopyPoint;

typedef struct SyncpoolBatch
{
	MemoryContext context;
	uint64 serial;
	SyncpoolBatchKind kind;
	int ntables;
	SyncpoolTable *tables;
	SyncpoolTable *current;	 /* to blame for an error, if any is */
	bool has_slot;			 /* we have got past the worker's own needs */
	NameData slot_name;		 /* to catch up from */
	bool has_private_stream; /* the next batch must not go on with its stream */
	SyncpoolCopyPoint point;
	LogicalRepBeginData applying; /* the transaction that catch-up is in, or zeroes */

	/* The publisher's snapshot when all the tables' readings were last known to hold, or NULL. */
	const char *read_at;
} SyncpoolBatch;

/* Is the table still in the batch? */
static inline bool
syncpool_table_is_active(const SyncpoolTable *table)
{
	return table->state <= SYNCPOOL_STARTING_OVER;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): the argument is a declarator */
#define syncpool_foreach_table(table, batch) \
	for (SyncpoolTable *table = (batch)->tables; table < (batch)->tables + (batch)->ntables; \
		 table++)
#define syncpool_foreach_active(table, batch) \
	syncpool_foreach_table(table, batch) \
		if (syncpool_table_is_active(table))
#define syncpool_foreach_in(table, batch, wanted) \
	syncpool_foreach_table(table, batch) \
		if (table->state == (wanted))
/* NOLINTEND(bugprone-macro-parentheses) */

/* driver.c */
extern void syncpool_batch_run(void);

/* batch.c */
extern List *syncpool_batch_tables(const SyncpoolBatch *batch, SyncpoolSyncState state);

/* Shows what we do, and blames the table, if one is given, for any error. */
extern void syncpool_batch_focus(SyncpoolBatch *batch, SyncpoolTable *table, SyncpoolPhase phase);

/* Words on the remote transaction that is being applied to the current table, or NULL. */
extern char *syncpool_batch_applying(const SyncpoolBatch *batch);

/* How long the tables' own code, or their rows, may keep us waiting for a lock. */
extern int syncpool_batch_lock_timeout(const SyncpoolBatch *batch);

/* If the local table has been renamed since its claim, it goes back to the queue. */
extern bool syncpool_table_keeps_name(SyncpoolTable *table);

/* The tree, locked for writing; or NIL, with the table no longer active. */
extern List *syncpool_table_lock(SyncpoolBatch *batch, SyncpoolTable *table);

/* A load of the table, into its stage if it has one. */
extern SyncpoolLoad syncpool_table_load(const SyncpoolTable *table);

/* Calls the function outside a transaction.  If it raises an error, the table fails. */
extern void syncpool_table_attempt(SyncpoolBatch *batch, SyncpoolTable *table,
								   void (*function)(SyncpoolBatch *, SyncpoolTable *));

/* readings.c.  All take a List of tables. */

/* A query for their present definitions, and taking in its result. */
extern char *syncpool_readings_sql(List *tables);
extern void syncpool_readings_read(SyncpoolBatch *batch, List *tables);

/*
 * Reads them again, unless the publisher's present snapshot, which may be NULL,
 * shows that no transaction has ended since the last time.
 */
extern void syncpool_readings_refresh(SyncpoolBatch *batch, List *tables, const char *snapshot,
									  const SyncpoolDeadline *deadline);
extern List *syncpool_readings_definitions(List *tables);

/* syncpool_fingerprint_compare() for the table and its latest reading. */
extern const char *syncpool_table_compare(SyncpoolTable *table);

/* claim.c.  Returns false if no table is left. */
extern bool syncpool_batch_claim(SyncpoolBatch *batch);

/* resume.c */
extern void syncpool_batch_resume(SyncpoolBatch *batch);

/* start_over.c */
extern void syncpool_batch_start_over(SyncpoolBatch *batch);

/* gate.c */
extern void syncpool_batch_gate(SyncpoolBatch *batch);

/* admit.c.  If it admits any table, it returns true and leaves the publisher under the snapshot. */
extern bool syncpool_batch_admit(SyncpoolBatch *batch);

/* copy.c.  Returns in the local transaction that is to commit the rows. */
extern void syncpool_batch_copy(SyncpoolBatch *batch);

/* commit.c */

/* Notes how the locked table starts out, and raises an error if its copy would be wrong. */
extern void syncpool_table_begin_copy(SyncpoolTable *table, List *tree);

/* Ends the publisher's transaction, once all rows have been read. */
extern void syncpool_batch_end_remote(SyncpoolBatch *batch);
extern void syncpool_batch_commit_copies(SyncpoolBatch *batch);

/* settle.c: writes down what has become of the tables, and deals with the error, if any */
extern void syncpool_batch_settle(SyncpoolBatch *batch, ErrorData *error);

/* queue.c */

/* Sets all that the record decides about a table's place in the queue. */
extern void syncpool_item_update(SyncpoolItem *item, const SyncpoolRecord *record);

/* Counts a failure, and starts the back-off. */
extern void syncpool_record_fail(SyncpoolRecord *record, char *message);

#endif /* SYNCPOOL_BATCH_H */
