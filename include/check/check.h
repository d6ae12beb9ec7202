/*
 * check.h
 *	  The parts of syncpool.check().
 */
#ifndef SYNCPOOL_CHECK_H
#define SYNCPOOL_CHECK_H

#include "publisher/source.h"
#include "monitor/monitor.h"

#define SYNCPOOL_CHECK_APPLICATION "syncpool check"

typedef enum SyncpoolSeverity
{
	SYNCPOOL_STOPS, /* "error" */
	SYNCPOOL_SPOILS /* "warning" */
} SyncpoolSeverity;

/* A local table that is subscribed, or will be after a refresh. */
typedef struct SyncpoolCheckedTable
{
	Oid relid;
	bool to_copy;	/* its copy is yet to be committed */
	bool in_load;	/* its rows and indexes may be those of a copy under way */
	bool described; /* all of source is filled in */
	SyncpoolSource source;
} SyncpoolCheckedTable;

typedef struct SyncpoolCheck
{
	const Subscription *sub;
	const SyncpoolWatched *watched;
	List *tables;
	SyncpoolConn *conn;
	bool publishes_updates; /* or deletes */
	List *findings;
} SyncpoolCheck;

/* check.c.  The problem is worded as an error message, the hint as its hint. */
extern void syncpool_check_report(SyncpoolCheck *check, SyncpoolSeverity severity, Oid relid,
								  const char *problem, const char *hint);

/* Returns NULL if the table has been dropped. */
extern SyncpoolCheckedTable *syncpool_check_add_table(SyncpoolCheck *check, Oid relid);

/* publisher.c.  Describes as many of the tables as it can. */
extern void syncpool_check_publisher(SyncpoolCheck *check);

/* capacity.c.  Call them once the list of tables is complete. */
extern void syncpool_check_publisher_capacity(SyncpoolCheck *check);
extern void syncpool_check_local_capacity(SyncpoolCheck *check);

/* target.c */
extern void syncpool_check_target(SyncpoolCheck *check, const SyncpoolCheckedTable *table);

#endif /* SYNCPOOL_CHECK_H */
