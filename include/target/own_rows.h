/*
 * own_rows.h
 *	  Removing the rows that the pool has put in a table, and no others.
 */
#ifndef SYNCPOOL_OWN_ROWS_H
#define SYNCPOOL_OWN_ROWS_H

#include "nodes/pg_list.h"

/* What is known about those rows. */
typedef struct SyncpoolOwnRows
{
	Oid subid;
	List *writers;	 /* all transactions that wrote them, as OIDs; NIL if that is not known */
	int64 rows_held; /* how many there would be without local writes */
	bool started_empty;
	bool same_files; /* the table has not been rewritten since its copy */

	/* The columns that the copy and catch-up have filled. */
	int natts;
	char **attnames;
} SyncpoolOwnRows;

/*
 * Removes them and returns NULL, or removes nothing and says why, in words to
 * follow "because".  The tree must be locked for writing.
 */
extern const char *syncpool_own_rows_remove(List *tree, const SyncpoolOwnRows *own);

#endif /* SYNCPOOL_OWN_ROWS_H */
