/*
 * stream.h
 *	  The replication connection, and the pgoutput stream on it.
 */
#ifndef SYNCPOOL_STREAM_H
#define SYNCPOOL_STREAM_H

#include "replication/logicalproto.h"
#include "utils/hsearch.h"

#include "publisher/connection.h"

/* A relation as the stream last described it. */
typedef struct SyncpoolStreamRelation
{
	LogicalRepRelId remoteid;
	char *nspname;
	char *relname;
	int natts;
	StringInfoData description; /* the message, with the cursor after its type */

	/* The reader's to use; zeroed by each new description. */
	uint64 resolved_for;
	void *target;
} SyncpoolStreamRelation;

typedef struct SyncpoolStream
{
	MemoryContext context;
	SyncpoolConn *conn;
	int64 system_id;
	int32 timeline;

	NameData slot_name;	 /* empty until it has been started */
	XLogRecPtr position; /* every commit that starts before this is behind us */
	bool in_transaction;
	LogicalRepBeginData transaction; /* the current one, or the last */

	/* False if the new row of the current change leaves out values that are unchanged. */
	bool row_is_whole;

	/* For the first change of a partition that comes as its ancestor's: that partition. */
	LogicalRepRelId partition;

	/* If the reader sets this, it is called for each RELATION message. */
	void (*on_relation)(const LogicalRepRelation *relation, void *arg);
	void *on_relation_arg;

	/* Private. */
	LogicalRepRelId described; /* last, and since the last change */
	HTAB *relations;
	char *buffer;
	StringInfoData message;
	bool message_held;
	int streak; /* messages since we last had to wait */
	XLogRecPtr received;
	int64 stalled_ms; /* how long we have waited since the stream last got further */
	TimestampTz last_heard;
	TimestampTz last_reply;
} SyncpoolStream;

/* Makes its own memory context, below the current one.  One for a process. */
extern SyncpoolStream *syncpool_stream_connect(const SyncpoolAddress *address,
											   const char *application_name);
extern void syncpool_stream_close(SyncpoolStream *stream);

/* Runs a replication command; not once the stream has been started. */
extern PGresult *syncpool_stream_command(SyncpoolStream *stream, const char *command,
										 const char *doing, const char *shape);

extern void syncpool_stream_start(SyncpoolStream *stream, const char *slot_name,
								  XLogRecPtr position, const Subscription *sub);

/*
 * The next BEGIN, COMMIT or change, with the cursor on its type; it lasts
 * until the next call.  RELATION messages go to syncpool_stream_relation().
 * NULL once every transaction that commits before target is behind us, or if
 * nothing has come in time.
 */
extern StringInfo syncpool_stream_next(SyncpoolStream *stream, XLogRecPtr target,
									   long milliseconds);
extern bool syncpool_stream_reached(const SyncpoolStream *stream, XLogRecPtr target);

extern SyncpoolStreamRelation *syncpool_stream_relation(SyncpoolStream *stream,
														LogicalRepRelId remoteid);

/*
 * Between the two, the connection is cut if it goes unread for too long.  The
 * second returns false if that has happened.  Not inside a transaction.
 */
extern void syncpool_stream_rest(SyncpoolStream *stream);
extern bool syncpool_stream_resume(SyncpoolStream *stream);

/* Until the next rest, cuts the connection if the publisher closes the other. */
extern void syncpool_stream_watch(SyncpoolStream *stream, SyncpoolConn *other);

/* For a reader that is busy: tells the walsender now and then that we are still here. */
extern void syncpool_stream_keep_alive(SyncpoolStream *stream);

#endif /* SYNCPOOL_STREAM_H */
