/*
 * watches.h
 *	  What is known of the sources of tables that the apply worker has.
 *
 * A table has one row with its standing, which only its cutover and the watcher
 * write.  Others add notes, which the watcher removes.  Everything here needs a
 * transaction with an active snapshot.
 */
#ifndef SYNCPOOL_WATCHES_H
#define SYNCPOOL_WATCHES_H

#include "nodes/pg_list.h"

/* These letters are stored. */
typedef enum SyncpoolWatchKind
{
	/* Standings. */
	SYNCPOOL_WATCH_EXACT = 'e',
	SYNCPOOL_WATCH_IN_DOUBT = 'd', /* if "at" is set, the stream must start anew behind it */
	SYNCPOOL_WATCH_FAILING = 'f',  /* if "at" is set, it is compared again at that time */

	/* Notes. */
	SYNCPOOL_NOTE_PARTITION = 'p', /* a change has come from a partition; "at" is xid << 32 | OID */
	SYNCPOOL_NOTE_DOUBT = 'n'	   /* "at" tells it from other notes */
} SyncpoolWatchKind;

/* A row of syncpool.watch_catalog. */
typedef struct SyncpoolWatchRecord
{
	Oid relid;
	char kind;
	int64 at;
	const char *mark;	/* for a standing: the source as it was last seen */
	const char *cause;	/* why the table may differ, or NULL */
	const char *detail; /* for a failing one: what the comparison has found */
} SyncpoolWatchRecord;

static inline bool
syncpool_watch_is_note(const SyncpoolWatchRecord *record)
{
	return record->kind == SYNCPOOL_NOTE_PARTITION || record->kind == SYNCPOOL_NOTE_DOUBT;
}

/* Does it keep its table from counting as ready? */
static inline bool
syncpool_watch_is_open(const SyncpoolWatchRecord *record)
{
	return record->kind != SYNCPOOL_WATCH_EXACT && record->kind != SYNCPOOL_NOTE_PARTITION;
}

/* An invalid OID matches any. */
extern List *syncpool_watch_records(Oid subid, Oid relid);
extern void syncpool_watch_records_delete(Oid subid, Oid relid);

extern void syncpool_watch_record_add(Oid subid, const SyncpoolWatchRecord *record);

/* Removes a row that has been read.  Returns false if it is no longer there as it was. */
extern bool syncpool_watch_record_remove(Oid subid, const SyncpoolWatchRecord *record);

#endif /* SYNCPOOL_WATCHES_H */
