/*
 * rowmap.h
 *	  A map from the hashes of rows to their positions, in bounded memory.
 *
 * There is one for the process.  Each set of rows in it has a number of its own.
 * It outlasts transactions, and knows nothing of what has become of the rows.
 */
#ifndef SYNCPOOL_ROWMAP_H
#define SYNCPOOL_ROWMAP_H

#include "storage/itemptr.h"

typedef struct SyncpoolRowmapEntry
{
	uint32 set;
	uint32 hash;
	uint32 next; /* in its bucket, or among the free entries; 0 for none */
	ItemPointerData tid;
} SyncpoolRowmapEntry;

/* To begin a search, set "set" and "hash" and zero the rest.  Adding an entry ends it. */
typedef struct SyncpoolRowmapSearch
{
	uint32 set;
	uint32 hash;
	SyncpoolRowmapEntry entry; /* the one found */
	uint32 place;			   /* of that entry */
	uint32 previous;		   /* of the entry before it in the bucket, or 0 */
} SyncpoolRowmapSearch;

extern void syncpool_rowmap_add(uint32 set, uint32 hash, ItemPointerData tid);

/* Finds the next entry with that set and hash.  Returns false if there is none. */
extern bool syncpool_rowmap_next(SyncpoolRowmapSearch *search);

/* Removes the entry that was found.  The search can go on. */
extern void syncpool_rowmap_remove(SyncpoolRowmapSearch *search);

/* The number of entries, of all sets. */
extern int64 syncpool_rowmap_count(void);

/* Empties the map and gives back its memory and file.  An error in any call makes this due. */
extern void syncpool_rowmap_reset(void);

#endif /* SYNCPOOL_ROWMAP_H */
