/*
 * batch.h
 *	  The steps by which a worker syncs the tables that it was assigned.
 */
#ifndef SYNCPOOL_BATCH_H
#define SYNCPOOL_BATCH_H

#include "catalog/records.h"
#include "session/session.h"

typedef enum SyncpoolOutcome
{
	SYNCPOOL_ACTIVE,	/* still in the batch */
	SYNCPOOL_UNCLAIMED, /* was never touched */
	SYNCPOOL_RETURNED,	/* back to the queue, through no fault of its own */
	SYNCPOOL_WAITING,	/* for a transaction on the publisher */
	SYNCPOOL_LOCKED,	/* by somebody, on either server */
	SYNCPOOL_FAILED,
	SYNCPOOL_DONE
} SyncpoolOutcome;

typedef struct SyncpoolTable
{
	Oid relid;
	SyncpoolAssigned *assigned;
	SyncpoolRecord record; /* as it will be when our transaction commits */
	SyncpoolSource source;

	SyncpoolOutcome outcome;
	char *obstacle;	  /* if it is waiting or locked */
	ErrorData *error; /* if it has failed */

	bool binary; /* the format of its copy */

	/* For catch-up. */
	SyncpoolSnapshot *snapshot;
	List *tree; /* as it was last locked */
	bool fires_triggers;
	int64 changes;	 /* counted only after a failure, or on its own */
	bool locked;	 /* by the open transaction */
	bool changed;	 /* by the open transaction */
	bool mapped;	 /* in core's relation map, by the open transaction */
	Oid mapped_from; /* the publisher's relation; invalid if it has been described anew */
} SyncpoolTable;

typedef struct SyncpoolBatch
{
	MemoryContext context;
	uint64 serial;
	int ntables;
	SyncpoolTable *tables;
	SyncpoolTable *current; /* to blame for an error, if any is */
	bool prepared;			/* we have got past the worker's own needs */
	NameData slot_name;		/* to catch up from */
	bool borrowed_slot;		/* that is one that core left, not the worker's */
	bool private_stream;	/* the next batch must not go on with its stream */
} SyncpoolBatch;

/* NOLINTBEGIN(bugprone-macro-parentheses): the argument is a declarator */
#define syncpool_foreach_active(table, batch) \
	for (SyncpoolTable *table = (batch)->tables; table < (batch)->tables + (batch)->ntables; \
		 table++) \
		if (table->outcome == SYNCPOOL_ACTIVE)
/* NOLINTEND(bugprone-macro-parentheses) */

/* The snapshot that a batch is copied under. */
typedef struct SyncpoolCopyPoint
{
	char *snapshot;		 /* NULL if it stands exactly at position */
	XLogRecPtr position; /* from which the stream completes it */
	XLogRecPtr end;		 /* no commit from here on is in it */
} SyncpoolCopyPoint;

/* batch.c */
extern void syncpool_batch_run(void);
extern List *syncpool_batch_tables(const SyncpoolBatch *batch, char stage);
extern void syncpool_batch_focus(SyncpoolBatch *batch, SyncpoolTable *table, SyncpoolPhase phase);
extern void syncpool_table_postpone(SyncpoolBatch *batch, SyncpoolTable *table,
									SyncpoolOutcome outcome, const char *obstacle);

extern void syncpool_table_send_back_alone(SyncpoolTable *table);

/* How long the tables' own code, or their rows, may keep us waiting for a lock. */
extern int syncpool_batch_lock_timeout(const SyncpoolBatch *batch);

/*
 * It is by the name at the claim that tables are matched with the publisher's.
 * One that has lost it goes back to the queue, and must keep its position.
 */
extern bool syncpool_table_keeps_name(SyncpoolTable *table);

/* The tree, locked for writing; or NIL, with the table no longer active. */
extern List *syncpool_table_lock(SyncpoolBatch *batch, SyncpoolTable *table);

/* Writes the record and the state.  Needs the subscription's lock. */
extern void syncpool_table_save(SyncpoolTable *table, char from, char to, XLogRecPtr lsn);

/* gate.c */
extern void syncpool_batch_gate(SyncpoolBatch *batch);

/* admit.c: leaves the publisher in the copy's transaction if it returns any */
extern List *syncpool_batch_admit(SyncpoolBatch *batch, List *tables, SyncpoolCopyPoint *point);

/* copy.c */
extern void syncpool_batch_copy(SyncpoolBatch *batch);

/* cutover.c */
extern void syncpool_batch_finish(SyncpoolBatch *batch);

/* resume.c */
extern void syncpool_batch_repair(SyncpoolBatch *batch);

/* outcome.c */
extern void syncpool_batch_settle(SyncpoolBatch *batch, ErrorData *error);
extern void syncpool_item_update(SyncpoolItem *item, const SyncpoolRecord *record);
extern void syncpool_record_fail(SyncpoolRecord *record, char *message);
extern void syncpool_task_failed(ErrorData *error);

#endif /* SYNCPOOL_BATCH_H */
