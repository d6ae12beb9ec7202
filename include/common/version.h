/*
 * version.h
 *	  What a server of a given version can do.
 */
#ifndef SYNCPOOL_VERSION_H
#define SYNCPOOL_VERSION_H

#define SYNCPOOL_OLDEST_PUBLISHER 120000
#define SYNCPOOL_OLDEST_SUBSCRIBER 150000

typedef enum SyncpoolFeature
{
	SYNCPOOL_TID_RANGES,
	SYNCPOOL_SUBSCRIPTION_STREAMING, /* the option of that name */
	SYNCPOOL_SHARED_STATISTICS,		 /* counters are current once a session has ended */
	SYNCPOOL_WAL_SENDERS_UNLIMITED,	 /* connection limits do not apply to them */
	SYNCPOOL_TRIM_SCALE,
	SYNCPOOL_BINARY_STREAM,		 /* pgoutput's option */
	SYNCPOOL_CONNECTION_CHECK,	 /* client_connection_check_interval */
	SYNCPOOL_ROW_FILTERS,		 /* also column lists, and schemas in publications */
	SYNCPOOL_STREAM_SEES_ATTACH, /* see old_minors.c */
	SYNCPOOL_BINARY_COPY,		 /* core's sync honors the option "binary" */
	SYNCPOOL_ORIGIN_FILTER,		 /* pgoutput's option */
	SYNCPOOL_FAILOVER_SLOTS,
	SYNCPOOL_INFINITE_INTERVALS,
	SYNCPOOL_DECODING_FIXES,	 /* see old_minors.c */
	SYNCPOOL_WAL_SENDER_SCRIPTS, /* a WAL sender takes several statements in a message */
} SyncpoolFeature;

/* Takes a version as in server_version_num. */
extern bool syncpool_version_has(int version, SyncpoolFeature feature);

/* For query files: the first version for which this variable is true, or 0 if it is none. */
extern int syncpool_version_named(const char *name);

#endif /* SYNCPOOL_VERSION_H */
