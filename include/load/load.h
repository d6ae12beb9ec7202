/*
 * load.h
 *	  Moving the rows of one COPY from the publisher into a local table.
 */
#ifndef SYNCPOOL_LOAD_H
#define SYNCPOOL_LOAD_H

#include "sync/batch.h"

/* A load that polls for somebody gives up once it has itself been waited for this long. */
#define SYNCPOOL_STANDOFF_MS 10000

typedef struct SyncpoolLoad
{
	Oid relid;
	SyncpoolSource source; /* only its names and columns are used */
	bool binary;
	SyncpoolAssigned *counters;

	/* Results. */
	bool begun;	   /* we have read the statement's first result */
	bool finished; /* and its last */
	bool refused;  /* which was an error, so that no more statements run */
	int64 rows;	   /* that the table took */
} SyncpoolLoad;

/* load.c */
extern bool syncpool_load_is_binary(Oid relid, const SyncpoolSource *source);

/* The statement for all of the table, or for the rows that meet a condition. */
extern char *syncpool_load_statement(const SyncpoolSource *source, bool binary, const char *from,
									 const char *condition);

/* Raises core's errors unless the subscription may write to the table. */
extern void syncpool_load_check_access(Oid relid);

/* Reads the COPY that is next on the connection.  The table must be locked. */
extern void syncpool_load_run(SyncpoolLoad *load);

/* Reads whatever a failed load has left of it. */
extern void syncpool_load_skip(SyncpoolLoad *load);

extern void syncpool_copy_refused(const SyncpoolSource *source, const PGresult *result)
	__attribute__((noreturn));

/* large.c: both inside the transaction that loads the table */
extern List *syncpool_indexes_to_defer(const SyncpoolTable *table, List *tree);
extern void syncpool_indexes_defer(List *indexes);
extern void syncpool_indexes_restore(SyncpoolBatch *batch, SyncpoolTable *table, List *tree,
									 List *indexes);

/* large.c: in the publisher's transaction */
extern void syncpool_rows_estimate(SyncpoolTable *table);

/* split.c */

/*
 * Loads the table in parts if that is possible and worth it.  If it returns
 * true, the publisher's transaction has ended.  Outside a transaction.
 */
extern bool syncpool_split_copy(SyncpoolBatch *batch, SyncpoolTable *table,
								const SyncpoolCopyPoint *point);

/* A helper's task. */
extern void syncpool_split_help(void);

/* copy.c */
extern void syncpool_copy_begin_table(SyncpoolTable *table, List *tree);
extern void syncpool_copy_end_remote(const SyncpoolCopyPoint *point);

#endif /* SYNCPOOL_LOAD_H */
