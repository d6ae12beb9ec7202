/*
 * findings.h
 *	  What syncpool.check(), check_switchover() and compare_schema() share: a
 *	  connection to the publisher, and a list of findings.
 */
#ifndef SYNCPOOL_FINDINGS_H
#define SYNCPOOL_FINDINGS_H

#include "fmgr.h"

#include "common/rules.h"
#include "common/tables.h"
#include "monitor/monitor.h"
#include "publisher/db.h"
#include "publisher/inventory.h"

#define SYNCPOOL_CHECK_APPLICATION "syncpool check"

typedef struct SyncpoolCheck
{
	const Subscription *sub;
	const SyncpoolObserved *observed;
	SyncpoolConn *conn;					/* use syncpool_check_conn() */
	const SyncpoolInventory *inventory; /* NULL if the publisher could not be asked */
	const SyncpoolTables *local_tables; /* use syncpool_check_local_table() */
	List *findings;

	/* Only a superuser is told of what is not published. */
	bool sees_unpublished;
} SyncpoolCheck;

/*
 * Begins a call of a set-returning function whose first argument is the
 * subscription.  One snapshot is active until the end.
 */
extern void syncpool_check_begin(SyncpoolCheck *check, FunctionCallInfo fcinfo);

/* Returns the findings, if any, as rows, with the errors first. */
extern void syncpool_check_end(SyncpoolCheck *check, FunctionCallInfo fcinfo);

/*
 * The problem is worded as an error message, the hint as its hint.  The code
 * names the kind of problem; scripts rely on it.
 */
extern void syncpool_check_report(SyncpoolCheck *check, SyncpoolSeverity severity, const char *code,
								  Oid relid, const char *problem, const char *hint);

/* Reports an error with its own hint, or else this one. */
extern void syncpool_check_report_error(SyncpoolCheck *check, SyncpoolSeverity severity,
										const char *code, Oid relid, const ErrorData *error,
										const char *hint);

/*
 * Calls the function in a subtransaction that is rolled back, which releases its
 * locks.  Returns its error or NULL; a cancellation is raised again.
 */
extern ErrorData *syncpool_check_attempt(void (*function)(void *), void *arg);

/*
 * An idle connection to the publisher, which is a new one if the last was lost
 * or left in the middle of a statement.  It waits a second at most for a lock.
 */
extern SyncpoolConn *syncpool_check_conn(SyncpoolCheck *check);

/* The same, for the queries of src/common. */
#define syncpool_check_publisher_db(check) syncpool_publisher_db(syncpool_check_conn(check))

/* Reports the findings of the rules in src/common/rules.c that have this code. */
extern void syncpool_check_rules(SyncpoolCheck *check, const char *code,
								 const SyncpoolDemand *demand);

/* Connects and takes the inventory, or reports why it cannot and returns false. */
extern bool syncpool_check_connect(SyncpoolCheck *check);

/*
 * Runs a COPY ... TO STDOUT in text format, and passes each row to the function
 * with its newline.  Stops early, and returns false, if that returns false.
 */
extern bool syncpool_check_read_rows(SyncpoolCheck *check, const char *sql,
									 bool (*function)(StringInfo row, void *arg), void *arg);

#endif /* SYNCPOOL_FINDINGS_H */
