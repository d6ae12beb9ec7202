/*
 * records.h
 *	  The extension's catalog.
 *
 * Everything here needs a transaction with an active snapshot, and sees only
 * the rows that were written in this cluster and this database.
 */
#ifndef SYNCPOOL_RECORDS_H
#define SYNCPOOL_RECORDS_H

#include "access/xlogdefs.h"
#include "datatype/timestamp.h"
#include "nodes/pg_list.h"

#include "catalog/store.h"

/*
 * How far a table's sync has got.  src/sync/state.c has the transitions, and is
 * the only file that makes one.
 */
typedef enum SyncpoolSyncState
{
	/* In a worker's batch.  The catalog shows the state that it would fall back to. */
	SYNCPOOL_CLAIMED,		/* is to be copied */
	SYNCPOOL_ADMITTED,		/* is locked on the publisher, and has its snapshot */
	SYNCPOOL_RESUMING,		/* has a stage that an earlier round has left */
	SYNCPOOL_STAGING,		/* has such a stage, or a new one, and this round's snapshot */
	SYNCPOOL_LOADED,		/* has its rows, which are not committed yet */
	SYNCPOOL_CATCHING_UP,	/* gets the changes that its copy lacks */
	SYNCPOOL_CUTTING_OVER,	/* likewise, and is locked against the apply worker */
	SYNCPOOL_STARTING_OVER, /* is to be rid of its stale copy */

	/* With no worker.  These letters are stored. */
	SYNCPOOL_COPIED = 'c', /* needs its slot from "position" on */
	SYNCPOOL_STALE = 'l',  /* copied, but catch-up cannot make it exact */
	SYNCPOOL_QUEUED = 'q', /* no copy is committed */
	SYNCPOOL_SYNCED = 's', /* is the apply worker's */
	SYNCPOOL_STAGED = 't'  /* has a stage, and the keys that have changed up to "position" */
} SyncpoolSyncState;

/* A row of syncpool.table_catalog. */
typedef struct SyncpoolRecord
{
	Oid subid;
	Oid relid;
	char state;			/* a SyncpoolSyncState that is stored */
	NameData slot_name; /* empty if it has none */
	int32 worker_pid;	/* of the attempt under way, or 0 */
	int64 priority;
	int64 source_bytes; /* size on the publisher's disk, or -1 */
	int32 source_relations;

	/*
	 * From state STAGED or COPIED on.  A queued table that was started over keeps source_oid,
	 * and has the number of its local rows in rows_held.
	 */
	Oid source_oid;
	int64 publisher_id;
	int32 timeline;
	XLogRecPtr position;	 /* has every commit that starts before this */
	char *snapshot;			 /* of the copy, or a stage's first; NULL if position is exact */
	XLogRecPtr snapshot_lsn; /* no commit from here on is in the copy */
	bool started_empty;
	int64 rows_held; /* rows copied and inserted, less those deleted */
	int64 rows_copied;
	int64 bytes_copied;

	int32 attempts;
	int32 failures;
	char *last_error;
	TimestampTz next_attempt_at; /* or 0 */
	bool needs_analyze;
} SyncpoolRecord;

/* Has it a committed copy that has not been handed to the apply worker? */
static inline bool
syncpool_record_is_copied(const SyncpoolRecord *record)
{
	return record->state == SYNCPOOL_COPIED || record->state == SYNCPOOL_STALE;
}

/* Does it need its replication slot? */
static inline bool
syncpool_record_has_position(const SyncpoolRecord *record)
{
	return record->state == SYNCPOOL_COPIED || record->state == SYNCPOOL_STAGED;
}

/*
 * What syncpool.copy_catalog has on a copied table.  It has nothing on a copy
 * that core made, or release 1.0.
 */
typedef struct SyncpoolCopyRecord
{
	const char *fingerprint; /* or NULL */
	List *writers;			 /* the pool's transactions that wrote to it, as OIDs */
	bool has_all_writers;	 /* those of the copy itself are among them */
} SyncpoolCopyRecord;

/* A row of syncpool.restart_catalog, which a table has from its first restart until it is synced.
 */
typedef struct SyncpoolRestartRecord
{
	Oid relid;
	int32 times;		/* how often a copy or a stage of it has been given up */
	const char *reason; /* the latest, in words to follow "must be copied again, as" */
	bool one_snapshot;	/* a copy in rounds is not to end its first round */
} SyncpoolRestartRecord;

/* A row of syncpool.slot_catalog. */
typedef struct SyncpoolSlotRecord
{
	NameData slot_name;
	NameData origin_name;
} SyncpoolSlotRecord;

/* A row of syncpool.stream_catalog: where the apply worker last began to stream. */
typedef struct SyncpoolStreamRecord
{
	int64 publisher_id;
	int32 timeline;
	bool standby;
} SyncpoolStreamRecord;

/* Is the extension created in this database? */
extern bool syncpool_catalog_exists(void);
extern bool syncpool_catalog_owns(Oid relid);

/*
 * False between installing a new library and ALTER EXTENSION UPDATE.  The apply
 * worker, subscription commands, the views and wait() work then, but no pool
 * worker and no other SQL function does.  The second function says so.
 */
extern bool syncpool_catalog_is_current(void);
extern void syncpool_catalog_report_outdated(int level);

/* Flushes all local commits so far, whoever made them. */
extern void syncpool_catalog_flush(void);

/* Fills *record, as for a new table if it has none; then returns false. */
extern bool syncpool_record_get(Oid subid, Oid relid, SyncpoolRecord *record);
extern void syncpool_record_put(const SyncpoolRecord *record);

/* Calls back for each of a subscription's records, which last for the call. */
extern void syncpool_records_visit(Oid subid, void (*visit)(SyncpoolRecord *, void *), void *arg);

/* Removes its other records too.  An invalid OID matches any. */
extern void syncpool_records_delete(Oid subid, Oid relid);

/* The copy's own transaction brings the fingerprint; any other writer, NULL. */
extern void syncpool_copy_record_add(Oid subid, Oid relid, TransactionId writer,
									 const char *fingerprint);
extern void syncpool_copy_record_set_fingerprint(Oid subid, Oid relid, const char *fingerprint);
extern SyncpoolCopyRecord syncpool_copy_record_get(Oid subid, Oid relid);
extern void syncpool_copy_record_delete(Oid subid, Oid relid);

/* Zero times stands for no record. */
extern SyncpoolRestartRecord syncpool_restart_record_get(Oid subid, Oid relid);
extern void syncpool_restart_record_put(Oid subid, const SyncpoolRestartRecord *record);

/* The least position from which a table needs the slot; invalid for none. */
extern XLogRecPtr syncpool_slot_needed_from(Oid subid, const char *slot_name);

extern List *syncpool_slot_records(Oid subid);
extern bool syncpool_slot_record_add(Oid subid, const char *slot_name, const char *origin_name);
extern void syncpool_slot_record_delete(Oid subid, const char *slot_name);

/* NULL stands for none. */
extern SyncpoolStreamRecord *syncpool_stream_record_get(Oid subid);
extern void syncpool_stream_record_put(Oid subid, const SyncpoolStreamRecord *record);

/* Does the pool, not core, sync this subscription? */
extern bool syncpool_is_pooled(Oid subid);
extern void syncpool_set_pooled(Oid subid, bool pooled);

/* The name of a subscription's pool slot, and of its origin, with this key. */
extern void syncpool_slot_name(Oid subid, int key, NameData *name);

/* The reverse; -1 for a name that is not the pool's. */
extern int syncpool_slot_key(Oid subid, const char *name);

#endif /* SYNCPOOL_RECORDS_H */
