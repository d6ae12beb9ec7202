/*
 * sequences.h
 *	  Local sequences, and the values of their counterparts on the publisher.
 */
#ifndef SYNCPOOL_SEQUENCES_H
#define SYNCPOOL_SEQUENCES_H

#include "publisher/connection.h"

typedef struct SyncpoolSequenceValue
{
	int64 last_value;
	bool is_called;
} SyncpoolSequenceValue;

typedef struct SyncpoolSequence
{
	Oid relid;
	char *name; /* quoted */
	bool has_counterpart;
	const char *problem; /* a sentence on why the publisher's value is unknown, or NULL */
	SyncpoolSequenceValue remote;

	/* Set by syncpool_sequence_compare(). */
	SyncpoolSequenceValue local;
	bool cycles;
} SyncpoolSequence;

typedef struct SyncpoolSequences
{
	List *paired;	/* a SyncpoolSequence for each local one, with a counterpart or not */
	List *unpaired; /* the quoted names of those that only the publisher has */
} SyncpoolSequences;

typedef void (*SyncpoolSequenceVisitor)(SyncpoolSequence *sequence, void *arg);

/*
 * pairing.c.  Takes the sequences that go with the subscription's tables, with
 * unlogged tables and with no table; or else all that are no extension's.  The
 * visitor is called for each as soon as the publisher's value has come, while the
 * publisher reads on.
 */
extern SyncpoolSequences syncpool_sequences_fetch(SyncpoolConn *conn, const Subscription *sub,
												  bool all, SyncpoolSequenceVisitor visit,
												  void *arg);

typedef enum SyncpoolSequenceOrder
{
	SYNCPOOL_SEQUENCE_DROPPED,
	SYNCPOOL_SEQUENCE_BEHIND, /* it would hand out values that the publisher's has */
	SYNCPOOL_SEQUENCE_LEVEL,
	SYNCPOOL_SEQUENCE_AHEAD
} SyncpoolSequenceOrder;

/* sequences.c.  Reads the local value, whatever the caller's privileges, and keeps no lock. */
extern SyncpoolSequenceOrder syncpool_sequence_compare(SyncpoolSequence *sequence);

#endif /* SYNCPOOL_SEQUENCES_H */
