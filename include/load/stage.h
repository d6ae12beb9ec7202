/*
 * stage.h
 *	  Private storage in which an empty table is loaded and indexed.
 *
 * A stage is created, filled, indexed, and then put in its table's place.  A
 * transient one goes through all that in one transaction.  A durable one is
 * recorded in the catalog, is filled and indexed in transactions of its own and
 * by several workers, and lasts until it is put in place or dropped.
 *
 * Unless it says otherwise, a function here needs a transaction, and the
 * table's tree must have RowExclusiveLock.
 */
#ifndef SYNCPOOL_STAGE_H
#define SYNCPOOL_STAGE_H

#include "datatype/timestamp.h"
#include "nodes/pg_list.h"
#include "storage/lock.h"

#include "catalog/store.h"

/* Towards the threshold for a stage, a table's size counts once for each index, up to so many. */
#define SYNCPOOL_COUNTED_INDEXES 4

/* These letters are stored.  With each, the members of the record that it uses. */
#define SYNCPOOL_STAGE_BEGUN 's'   /* first: the next full transaction ID */
#define SYNCPOOL_STAGE_LEAF 'l'	   /* object: a leaf here; first: digest of it and its storage */
#define SYNCPOOL_STAGE_FILLING 'f' /* object: storage, written from block first, after writer */
#define SYNCPOOL_STAGE_PART 'p'	   /* object: a leaf on the publisher, and all the others */
#define SYNCPOOL_STAGE_ROWS 'r'	   /* object: a leaf here, whose storage got this many rows */
#define SYNCPOOL_STAGE_KEY 'k'	   /* first: signature of the key of a copy in rounds */
#define SYNCPOOL_STAGE_FILLED 'e'  /* all its ranges are done */
#define SYNCPOOL_STAGE_REMOVAL 'd' /* the rows of the changed keys so far have been deleted */
#define SYNCPOOL_STAGE_BACKLOG 'b' /* first: how many keys an unfinished fetch began with */

/* A row of syncpool.stage_catalog. */
typedef struct SyncpoolStageRecord
{
	Oid relid;
	char kind;
	Oid object;
	int64 first;
	int64 end; /* the block after the last */
	int64 rows;
	int64 bytes;
	TransactionId writer;
} SyncpoolStageRecord;

/* A row of syncpool.key_catalog; see changed.c.  These rows go with the stage. */
typedef struct SyncpoolKeyRecord
{
	Oid relid;
	int32 hash;
	int32 removals;
	char *key;
} SyncpoolKeyRecord;

extern SyncpoolStore syncpool_key_store;

typedef struct SyncpoolStage
{
	MemoryContext context; /* of this struct and its lists */
	Oid subid;
	Oid relid;
	bool durable;
	List *leaves;  /* OIDs of the table's leaves; each has storage of its own */
	List *records; /* of SyncpoolStageRecord */
	int removals;  /* how many of those are of that kind */
	TimestampTz opened_at;
} SyncpoolStage;

/* The indexes that an insert into these locked leaves would maintain. */
extern List *syncpool_leaf_indexes(List *leaves);

/* Could this table be staged, if it is empty? */
extern bool syncpool_stage_is_possible(Oid subid, List *tree);

/* The table must have no stage.  The result is allocated in that context. */
extern SyncpoolStage *syncpool_stage_create(Oid subid, List *tree, bool durable,
											MemoryContext context);

/*
 * The table's durable stage, rid of the rows of parts that did not commit; or
 * NULL.  One that no longer fits the table is dropped, and then *why says so.
 */
extern SyncpoolStage *syncpool_stage_reopen(Oid subid, List *tree, MemoryContext context,
											const char **why);

/* Drops the storage that is left, and the records. */
extern void syncpool_stage_drop(SyncpoolStage *stage);

/*
 * Drops the table's durable stage, if it has one.  Its worker must have been
 * stopped or be the caller.  Needs no lock on the table, which may be gone.
 */
extern void syncpool_stage_discard(Oid subid, Oid relid);

/* The tables that have a durable stage. */
extern List *syncpool_staged_tables(Oid subid);

/* The size of such a stage, less what is locked because it is being swapped or dropped. */
extern int64 syncpool_stage_disk_bytes(Oid subid, Oid relid);

/*
 * The relation that stands in for a leaf or one of its indexes, not locked.  An
 * index has none until it is built, and then one that is kept up to date by
 * whoever writes to the leaf's, as ordinary inserts and deletes may between the
 * steps.  The first raises an error instead of returning InvalidOid.
 */
extern Oid syncpool_stage_storage(const SyncpoolStage *stage, Oid leaf);
extern Oid syncpool_stage_find(Oid subid, Oid original);
extern char *syncpool_stage_name(Oid subid, Oid original);
extern bool syncpool_is_stage(Oid relid);

/* Adds a copy of the record to the list and, for a durable stage, to the catalog. */
extern void syncpool_stage_record(SyncpoolStage *stage, SyncpoolStageRecord record);

/* Rereads a durable stage's records, to which helpers add. */
extern void syncpool_stage_reload(SyncpoolStage *stage);

extern int syncpool_stage_count(const SyncpoolStage *stage, char kind);

/* Sums over its parts.  An invalid leaf stands for all. */
extern int64 syncpool_stage_rows(const SyncpoolStage *stage, Oid leaf);
extern int64 syncpool_stage_bytes(const SyncpoolStage *stage);

/* The same sums for the durable stage of a table that a worker may have.  Waits for no lock. */
extern void syncpool_stage_totals(Oid subid, Oid relid, int64 *rows, int64 *bytes);

/* The transactions that wrote its parts, as a List of OIDs. */
extern List *syncpool_stage_writers(const SyncpoolStage *stage);

/*
 * The parts of a durable stage are written between these two.  The first must be
 * committed before any is, and keeps VACUUM out until the second.
 */
extern void syncpool_stage_begin_filling(SyncpoolStage *stage);
extern void syncpool_stage_end_filling(SyncpoolStage *stage);

/* Each helper holds this lock, shared, in the transaction that does its part. */
extern void syncpool_stage_lock_tag(LOCKTAG *tag, Oid subid, Oid relid);

/* install.c */

/* Comes first, in a transaction that has not written to a durable stage. */
extern void syncpool_stage_settle(const SyncpoolStage *stage);

/*
 * Locks the subscription, and the tables of all these stages exclusively, and
 * returns NULL.  Or else it takes none of those locks and returns a stage that
 * cannot be swapped in: its table has changed, or has been in use for too long.
 */
extern SyncpoolStage *syncpool_stages_seize(List *stages);

/* For a table that has been seized.  The stage is gone afterwards. */
extern void syncpool_stage_swap(SyncpoolStage *stage);

/* For one that has not: inserts the stage's rows into it, and drops the stage. */
extern void syncpool_stage_insert(SyncpoolStage *stage);

#endif /* SYNCPOOL_STAGE_H */
