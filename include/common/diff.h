/*
 * diff.h
 *	  The differences between the models of two databases.
 */
#ifndef SYNCPOOL_DIFF_H
#define SYNCPOOL_DIFF_H

#include "common/model.h"

typedef struct SyncpoolDifference
{
	/* The pair is unique, and the same whichever way round the two models are compared. */
	const char *kind;
	const char *object;

	/* The definitions; NULL for the side that lacks it. */
	const char *from;
	const char *to;

	SyncpoolSubject subject;
	bool is_property; /* an owner, a comment or the like, where NULL stands for the default */
	bool is_minor;	  /* it changes the result of no statement in this database */

	/* The role, publication or relation that it concerns, unquoted; or NULL. */
	const char *nspname;
	const char *name;

	/* A relation's name as in parts/relations.sql, always quoted; or NULL. */
	const char *table;

	/* The role has nothing to do with the first database, but that we are connected as it. */
	bool of_connected_role;
} SyncpoolDifference;

/* By kind and object. */
typedef struct SyncpoolDifferences
{
	int count;
	SyncpoolDifference *items;
} SyncpoolDifferences;

/*
 * What would change for an application that moved from one database to the other.
 * Either may be on the newer server.  The parts of an object that one side lacks
 * are not listed besides that object.
 */
extern SyncpoolDifferences syncpool_diff_models(const SyncpoolModel *from, const SyncpoolModel *to);

/* One line, worded as an error message.  The labels are like "source" and "target". */
extern char *syncpool_difference_problem(const SyncpoolDifference *difference,
										 const char *from_label, const char *to_label);

#endif /* SYNCPOOL_DIFF_H */
