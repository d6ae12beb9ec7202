/*
 * session.h
 *	  What a worker keeps from one table to the next: its subscription, its
 *	  connections, its replication slot and its origin.
 */
#ifndef SYNCPOOL_SESSION_H
#define SYNCPOOL_SESSION_H

#include "pool/member.h"
#include "publisher/stream.h"
#include "publisher/suspects.h"

typedef struct SyncpoolSession
{
	Oid subid;
	NameData slot_name; /* also the origin's */
	SyncpoolAddress *address;
	bool has_origin;
	TimestampTz next_advance; /* 0 while we have no slot on the publisher */

	/* All of these go when the session is reset. */
	MemoryContext context;
	SyncpoolConn *conn;
	SyncpoolStream *stream;
	XLogRecPtr stream_start;	/* the position from which it was started */
	SyncpoolSuspects *suspects; /* set, with what follows, once the slot is ready for use */
	SyncpoolWal wal;
	uint32 change_count; /* of the tables that the suspects cover */
	int64 publisher_id;
	int32 timeline;
	bool publisher_is_ahead; /* of the apply worker; see gate.c */
} SyncpoolSession;

extern SyncpoolSession syncpool_session;

/* subscription.c */
extern void syncpool_subscription_load(void);

/*
 * Locks the subscription against commands for this transaction, and brings
 * MySubscription up to date.  Exits if it is gone or no longer the pool's.
 */
extern void syncpool_subscription_lock(void);
extern bool syncpool_subscription_try_lock(void);
extern void syncpool_subscription_unlock(void);

/* Exits if it had changed, when last locked, in a way that needs a new worker. */
extern void syncpool_subscription_check(void);

extern void syncpool_subscription_clear_skip(XLogRecPtr lsn);

/* session.c */
extern void syncpool_session_start(void);

/* Drops the connections.  The slot and origin stay. */
extern void syncpool_session_reset(void);

extern SyncpoolConn *syncpool_session_conn(void);

/* Opens both connections early, if it can.  A failure is reported when they are needed. */
extern void syncpool_session_connect_ahead(void);

/* Records the names of our slot and origin, in the caller's transaction. */
extern void syncpool_session_record_names(void);

/* Once that has committed: creates the origin if need be, and tags our writes with it. */
extern void syncpool_session_open_origin(void);
extern void syncpool_session_close_origin(void);

/* Replaces the replication connection with one that has not started a stream. */
extern SyncpoolStream *syncpool_session_fresh_stream(void);
extern void syncpool_session_close_stream(void);

/* Of our walsender; 0 if we have none. */
extern int syncpool_session_stream_pid(void);

/* Shows the phase in the pool's views and in pg_stat_activity. */
extern void syncpool_session_report(SyncpoolPhase phase, Oid relid, const char *activity);

/* reader.c */

/* A stream of this slot that brings every commit from this position on. */
extern SyncpoolStream *syncpool_session_stream(const char *slot_name, XLogRecPtr position);

/*
 * A new stream of our own slot from this position, with changes of any origin, and values
 * as text.  The caller must close it.
 */
extern SyncpoolStream *syncpool_session_key_stream(XLogRecPtr position);

/* The same from any slot. */
extern SyncpoolStream *syncpool_session_text_stream(const char *slot_name, XLogRecPtr position);

/* To be called with each message of the stream. */
extern void syncpool_session_saw(StringInfo message);

/* When the stream is between transactions and will not be read for now. */
extern void syncpool_session_rest(void);

/* Reads the stream up to the present for no table, unless an assignment comes. */
extern void syncpool_session_skip_stream(void);

/* slot.c */

/* Makes the slot and the suspects ready for the tables that were just claimed. */
extern void syncpool_session_open_slot(void);

/* On a standby: a snapshot to import.  Catch-up begins exactly there. */
extern char *syncpool_session_export_snapshot(void);

/* Lets the publisher recycle what no table needs, every few seconds. */
extern void syncpool_session_advance(void);

/* Advances the slot at once, but only as far as the stream has been read. */
extern void syncpool_session_advance_now(void);

/* Drops the slot and origin, unless a copied table needs them. */
extern void syncpool_session_release(void);

/* Drops a recorded slot and origin that nobody uses. */
extern void syncpool_session_drop_slot(const char *slot_name, const char *origin_name);

/* Drops an origin that no worker is using, if others need the room.  Its slot can stay. */
extern void syncpool_session_spare_origin(const char *origin_name);

#endif /* SYNCPOOL_SESSION_H */
