/*
 * search_path.h
 *	  Finding the functions that need a search_path, which replication leaves empty.
 *
 * queries/search_path/callers.sql lists the functions that writing a row calls.
 */
#ifndef SYNCPOOL_SEARCH_PATH_H
#define SYNCPOOL_SEARCH_PATH_H

#include "common/query.h"

/* A function that needs a search_path for its own body. */
typedef struct SyncpoolPathFault
{
	const char *function; /* with its schema and arguments */
	const char *why;
	const char *schemas; /* that it needs; NULL if the validator has found the fault */
	bool in_extension;
	Oid reported_for; /* for the caller: the last table with a finding about it */
} SyncpoolPathFault;

/* The verdicts on one database's functions.  Starts zeroed, but for the first two. */
typedef struct SyncpoolPathJudge
{
	SyncpoolDb *db;

	/* Why the language's validator rejects the function without a search_path.  May be NULL. */
	const char *(*validate)(Oid function);

	struct SyncpoolPathVerdict *verdicts;
} SyncpoolPathJudge;

/* The fault of this function or of one that it calls, or NULL. */
extern SyncpoolPathFault *syncpool_path_fault(SyncpoolPathJudge *judge, Oid function);

#endif /* SYNCPOOL_SEARCH_PATH_H */
