/*
 * wal.h
 *	  Positions in the publisher's WAL.
 */
#ifndef SYNCPOOL_WAL_H
#define SYNCPOOL_WAL_H

#include "publisher/connection.h"

typedef struct SyncpoolWal
{
	SyncpoolConn *conn;
	bool in_recovery; /* positions are those of replay; a promotion is an error */
} SyncpoolWal;

/* If a reply has not come by this time, late(arg) is called, and the wait goes on. */
typedef struct SyncpoolDeadline
{
	TimestampTz at;
	void (*late)(void *arg);
	void *arg;
} SyncpoolDeadline;

/* Sends statements, and returns once there is a result or the deadline, if any, has passed. */
extern void syncpool_send_by(SyncpoolConn *conn, const char *sql, const SyncpoolDeadline *deadline);

/* The flush position, which a stream is sure to be able to reach. */
extern XLogRecPtr syncpool_wal_position(const SyncpoolWal *wal);

/* The three steps of that, for callers that send other statements along. */
extern const char *syncpool_wal_position_sql(const SyncpoolWal *wal);
extern XLogRecPtr syncpool_wal_position_read(const SyncpoolWal *wal);
extern void syncpool_wal_make_reachable(const SyncpoolWal *wal, XLogRecPtr position,
										const SyncpoolDeadline *deadline);

extern bool syncpool_wal_is_flushed(const SyncpoolWal *wal, XLogRecPtr position);

/* Returns once the publisher has flushed its WAL this far. */
extern void syncpool_wal_flush(const SyncpoolWal *wal, XLogRecPtr position);

/* Likewise for all that it has written, asynchronous commits included. */
extern void syncpool_wal_flush_all(const SyncpoolWal *wal);

#endif /* SYNCPOOL_WAL_H */
