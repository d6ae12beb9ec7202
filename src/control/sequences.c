/*
 * sequences.c
 *	  syncpool.sync_sequences(): moves local sequences up to the publisher's.
 *
 * "Behind" and "ahead" go by the value that each side would hand out next, in
 * the direction in which the local sequence counts.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/relation.h"
#include "catalog/pg_sequence.h"
#include "commands/sequence.h"
#include "common/int.h"
#include "funcapi.h"
#include "storage/bufmgr.h"
#include "storage/lmgr.h"
#include "utils/fmgrprotos.h"
#include "utils/rel.h"
#include "utils/resowner.h"
#include "utils/syscache.h"

#include "compat.h"
#include "control/sequences.h"
#include "sql/access.h"

/* Conflicts with nextval(), which could otherwise pass the value that we are about to set. */
#define SET_LOCK ShareRowExclusiveLock

/* One call of syncpool.sync_sequences(). */
typedef struct Run
{
	bool allow_decrease;
	int count; /* of sequences that were set */
} Run;

PG_FUNCTION_INFO_V1(syncpool_sync_sequences);

/* False if the sequence has been dropped. */
static bool
get_parameters(Oid relid, FormData_pg_sequence *parameters)
{
	HeapTuple tuple = SearchSysCache1(SEQRELID, ObjectIdGetDatum(relid));

	if (!HeapTupleIsValid(tuple))
		return false;
	memcpy(parameters, GETSTRUCT(tuple), offsetof(FormData_pg_sequence, seqcycle) + sizeof(bool));
	ReleaseSysCache(tuple);
	return true;
}

/* A sequence is one row on one page.  A scan would cost several times as much. */
static SyncpoolSequenceValue
read_value(Relation rel)
{
	Buffer buffer = ReadBuffer(rel, 0);
	Page page = BufferGetPage(buffer);
	HeapTupleData tuple;
	const FormData_pg_sequence_data *row;
	SyncpoolSequenceValue value;

	LockBuffer(buffer, BUFFER_LOCK_SHARE);
	if (PageGetMaxOffsetNumber(page) < FirstOffsetNumber)
		elog(ERROR, "sequence \"%s\" has no row", RelationGetRelationName(rel));
	tuple.t_data = (HeapTupleHeader) PageGetItem(page, PageGetItemId(page, FirstOffsetNumber));
	row = (const FormData_pg_sequence_data *) GETSTRUCT(&tuple);
	value = (SyncpoolSequenceValue){row->last_value, row->is_called};
	UnlockReleaseBuffer(buffer);
	return value;
}

/* Sets *exhausted if that is beyond the range of bigint. */
static int64
next_value(SyncpoolSequenceValue value, int64 increment, bool *exhausted)
{
	int64 next = value.last_value;

	*exhausted = value.is_called && pg_add_s64_overflow(value.last_value, increment, &next);
	return next;
}

static SyncpoolSequenceOrder
order_of(SyncpoolSequenceValue local, SyncpoolSequenceValue remote, int64 increment)
{
	bool ours_exhausted;
	bool theirs_exhausted;
	int64 ours = next_value(local, increment, &ours_exhausted);
	int64 theirs = next_value(remote, increment, &theirs_exhausted);

	if (ours_exhausted != theirs_exhausted)
		return ours_exhausted ? SYNCPOOL_SEQUENCE_AHEAD : SYNCPOOL_SEQUENCE_BEHIND;
	if (ours_exhausted || ours == theirs)
		return SYNCPOOL_SEQUENCE_LEVEL;
	return (ours > theirs) == (increment > 0) ? SYNCPOOL_SEQUENCE_AHEAD : SYNCPOOL_SEQUENCE_BEHIND;
}

SyncpoolSequenceOrder
syncpool_sequence_compare(SyncpoolSequence *sequence)
{
	Relation rel = try_relation_open(sequence->relid, AccessShareLock);
	FormData_pg_sequence parameters;
	SyncpoolSequenceOrder order = SYNCPOOL_SEQUENCE_DROPPED;

	if (rel == NULL)
		return order;
	if (get_parameters(sequence->relid, &parameters))
	{
		sequence->local = read_value(rel);
		sequence->cycles = parameters.seqcycle;
		order = order_of(sequence->local, sequence->remote, parameters.seqincrement);
	}
	relation_close(rel, AccessShareLock);
	return order;
}

static bool
has_too_many_locks(const Run *run)
{
	return run->count > max_locks_per_xact;
}

/*
 * setval() locks a sequence until the end of the transaction, and the lock table
 * has no room for thousands.  It takes effect at once, so the lock can go.  The
 * session then has to forget that it had the lock; see fetch_and_set().
 */
static void
set_value(Run *run, Oid relid, SyncpoolSequenceValue value)
{
	ResourceOwner owner = CurrentResourceOwner;
	LOCKTAG tag;
	bool was_locked;

	SET_LOCKTAG_RELATION(tag, MyDatabaseId, relid);
	was_locked = LockHeldByMe(&tag, RowExclusiveLock, false);

	run->count++;
	(void) DirectFunctionCall3(setval3_oid, ObjectIdGetDatum(relid),
							   Int64GetDatum(value.last_value), BoolGetDatum(value.is_called));

	if (has_too_many_locks(run) && !was_locked)
	{
		CurrentResourceOwner = TopTransactionResourceOwner;
		UnlockRelationOid(relid, RowExclusiveLock);
		CurrentResourceOwner = owner;
	}
}

static bool
is_to_be_set(const Run *run, SyncpoolSequenceOrder order)
{
	return order == SYNCPOOL_SEQUENCE_BEHIND ||
		   (order != SYNCPOOL_SEQUENCE_DROPPED && run->allow_decrease);
}

/* Returns why the sequence cannot be set, or NULL; its local value is then up to date. */
static const char *
set_sequence(Run *run, SyncpoolSequence *sequence)
{
	SyncpoolSequenceOrder order;
	FormData_pg_sequence bounds;
	int64 wanted = sequence->remote.last_value;
	bool locked;

	if (!get_parameters(sequence->relid, &bounds))
		return "It was dropped.";
	if (pg_class_aclcheck(sequence->relid, GetUserId(), ACL_UPDATE) != ACLCHECK_OK)
		return "You do not have the UPDATE privilege on it.";

	/* Wait for the sequence's users only if it has to be set. */
	locked = ConditionalLockRelationOid(sequence->relid, SET_LOCK);
	order = syncpool_sequence_compare(sequence);
	if (!locked && is_to_be_set(run, order))
	{
		LockRelationOid(sequence->relid, SET_LOCK);
		locked = true;
		order = syncpool_sequence_compare(sequence);
	}
	if (is_to_be_set(run, order) && wanted >= bounds.seqmin && wanted <= bounds.seqmax)
	{
		set_value(run, sequence->relid, sequence->remote);
		sequence->local = sequence->remote;
	}
	if (locked)
		UnlockRelationOid(sequence->relid, SET_LOCK);

	if (order == SYNCPOOL_SEQUENCE_DROPPED)
		return "It was dropped.";
	if (is_to_be_set(run, order) && sequence->local.last_value != wanted)
		return psprintf("The publisher's value, %lld, is outside its bounds (%lld to %lld).",
						(long long) wanted, (long long) bounds.seqmin, (long long) bounds.seqmax);

	if (order == SYNCPOOL_SEQUENCE_AHEAD && !run->allow_decrease)
		ereport(WARNING, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("sequence %s is ahead of the publisher's, and was left as it is",
					   sequence->name),
				errdetail("It is at %lld here and at %lld there.",
						  (long long) sequence->local.last_value, (long long) wanted),
				errhint("To set it back, pass allow_decrease => true."));
	return NULL;
}

static void
visit_sequence(SyncpoolSequence *sequence, void *run)
{
	sequence->problem = set_sequence(run, sequence);
}

/* If it fails half way, the sequences that were set stay so, as after setval(). */
static void
fetch_and_set(Run *run, const Subscription *sub, bool all, SyncpoolSequences *sequences)
{
	SyncpoolConn *conn = syncpool_conn_open(syncpool_address_of(sub), "syncpool sequences", false);

	PG_TRY();
	{
		*sequences = syncpool_sequences_fetch(conn, sub, all, visit_sequence, run);
	}
	PG_FINALLY();
	{
		if (has_too_many_locks(run))
			ResetSequenceCaches();
	}
	PG_END_TRY();
	syncpool_conn_close(conn);
}

static void
put_sequence(ReturnSetInfo *result, const SyncpoolSequence *sequence)
{
	Datum values[] = {ObjectIdGetDatum(sequence->relid), Int64GetDatum(sequence->local.last_value)};
	bool nulls[] = {false, sequence->problem != NULL};

	if (sequence->problem)
		ereport(WARNING, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("could not set sequence %s", sequence->name),
				errdetail_internal("%s", sequence->problem));
	tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
}

Datum
syncpool_sync_sequences(PG_FUNCTION_ARGS)
{
	Subscription *sub = syncpool_arg_subscription_without_password(fcinfo);
	Run run = {.allow_decrease = DatumGetBool(syncpool_arg_required(fcinfo, 1, "allow_decrease"))};
	bool all = DatumGetBool(syncpool_arg_required(fcinfo, 2, "include_unsubscribed"));
	SyncpoolSequences sequences;

	PreventCommandIfReadOnly("syncpool.sync_sequences()");
	InitMaterializedSRF(fcinfo, 0);

	fetch_and_set(&run, sub, all, &sequences);
	foreach_ptr(SyncpoolSequence, sequence, sequences.paired)
		put_sequence((ReturnSetInfo *) fcinfo->resultinfo, sequence);

	/* An application that is switched over would miss these. */
	foreach_ptr(char, name, sequences.unpaired)
		ereport(WARNING, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("sequence %s on the publisher has no counterpart here", name));
	return (Datum) 0;
}
