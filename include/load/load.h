/*
 * load.h
 *	  Moving the rows of one COPY from the publisher into a local table or its stage.
 */
#ifndef SYNCPOOL_LOAD_H
#define SYNCPOOL_LOAD_H

#include "compat.h"
#include "load/stage.h"
#include "pool/state.h"
#include "publisher/source.h"
#include "target/scope.h"

typedef struct SyncpoolLoad
{
	Oid relid;
	SyncpoolSource source;
	bool binary;
	bool direct; /* use our own code where we have any, and not the server's */
	SyncpoolAssigned *counters;

	/* If the rows go to a stage: which part of the source they are, for its record. */
	SyncpoolStage *stage;
	bool shared;  /* other workers may help with its parts and indexes */
	bool indexed; /* its indexes are built, and get the rows too; not with "direct" */
	SyncpoolStageRecord part;

	/* If set, a job calls this at its deadline.  It returns a new one, or 0 to end the job. */
	TimestampTz (*at_deadline)(void *arg);
	void *deadline_arg;

	/* Results. */
	bool begun;	   /* we have read the statement's first result */
	bool finished; /* and its last */
	bool refused;  /* which was an error, so that no more statements run */
	int64 rows;	   /* that the table took */
	int64 bytes;   /* that were read */
	TransactionId writer;
} SyncpoolLoad;

extern bool syncpool_load_is_binary(Oid relid, const SyncpoolSource *source);

/* The statement for all of the table, or for the rows of "from" that meet a condition. */
extern char *syncpool_load_statement(const SyncpoolSource *source, bool binary, const char *from,
									 const char *condition);

/* Raises core's errors unless the subscription may write to the table. */
extern void syncpool_load_check_access(Oid relid);

/* Between these, we write to a locked table as the user that core's worker would be. */
typedef struct SyncpoolWriter
{
	SyncpoolScope scope;
	bool as_table_owner;
	UserContext user;
} SyncpoolWriter;

extern void syncpool_writer_enter(SyncpoolWriter *writer, Oid relid);
extern void syncpool_writer_leave(SyncpoolWriter *writer);

/* Reads the COPY that is next on the connection.  The table must be locked. */
extern void syncpool_load_run(SyncpoolLoad *load);

#endif /* SYNCPOOL_LOAD_H */
