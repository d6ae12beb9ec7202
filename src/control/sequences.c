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
#include "access/tableam.h"
#include "catalog/pg_sequence.h"
#include "commands/sequence.h"
#include "common/int.h"
#include "executor/tuptable.h"
#include "funcapi.h"
#include "storage/lmgr.h"
#include "tcop/utility.h"
#include "utils/fmgrprotos.h"
#include "utils/resowner.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "compat.h"
#include "control/sequences.h"
#include "sql/access.h"

/* Conflicts with nextval(), which could otherwise pass the value that we are about to set. */
#define SET_LOCK ShareRowExclusiveLock

/* One call of syncpool.sync_sequences(). */
typedef struct Run
{
	ReturnSetInfo *result;
	bool allow_decrease;
	int count; /* of sequences that were set */
} Run;

PGDLLEXPORT Datum syncpool_sync_sequences(PG_FUNCTION_ARGS);
PG_FUNCTION_INFO_V1(syncpool_sync_sequences);

/* False if the sequence has been dropped. */
static bool
get_parameters(Oid relid, FormData_pg_sequence *parameters)
{
	HeapTuple tuple = SearchSysCache1(SEQRELID, ObjectIdGetDatum(relid));

	if (!HeapTupleIsValid(tuple))
		return false;
	memcpy(parameters, GETSTRUCT(tuple), offsetof(FormData_pg_sequence, seqcache));
	ReleaseSysCache(tuple);
	return true;
}

static SyncpoolSequenceValue
read_value(Relation rel)
{
	TupleTableSlot *slot = table_slot_create(rel, NULL);
	TableScanDesc scan = table_beginscan(rel, GetActiveSnapshot(), 0, NULL);
	SyncpoolSequenceValue value;
	bool isnull;

	if (!table_scan_getnextslot(scan, ForwardScanDirection, slot))
		elog(ERROR, "sequence \"%s\" has no row", RelationGetRelationName(rel));
	value.last_value = DatumGetInt64(slot_getattr(slot, SEQ_COL_LASTVAL, &isnull));
	value.is_called = DatumGetBool(slot_getattr(slot, SEQ_COL_CALLED, &isnull));
	ExecDropSingleTupleTableSlot(slot);
	table_endscan(scan);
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
syncpool_sequence_compare(const SyncpoolSequence *sequence, SyncpoolSequenceValue *local)
{
	Relation rel = try_relation_open(sequence->relid, AccessShareLock);
	FormData_pg_sequence parameters;
	SyncpoolSequenceOrder order = SYNCPOOL_SEQUENCE_DROPPED;

	if (rel == NULL)
		return order;
	if (get_parameters(sequence->relid, &parameters))
	{
		*local = read_value(rel);
		order = order_of(*local, sequence->remote, parameters.seqincrement);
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
 * session then has to forget that it had the lock; see set_sequences().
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

/* Returns why the sequence cannot be set, or NULL and the value that it now has. */
static const char *
set_sequence(Run *run, const SyncpoolSequence *sequence, int64 *last_value)
{
	SyncpoolSequenceValue value = {0};
	SyncpoolSequenceOrder order;
	FormData_pg_sequence bounds;
	int64 wanted = sequence->remote.last_value;
	bool locked;

	if (sequence->problem)
		return sequence->problem;
	if (!get_parameters(sequence->relid, &bounds))
		return "It was dropped.";
	if (pg_class_aclcheck(sequence->relid, GetUserId(), ACL_UPDATE) != ACLCHECK_OK)
		return "You do not have the UPDATE privilege on it.";

	/* Wait for the sequence's users only if it has to be set. */
	locked = ConditionalLockRelationOid(sequence->relid, SET_LOCK);
	order = syncpool_sequence_compare(sequence, &value);
	if (!locked && is_to_be_set(run, order))
	{
		LockRelationOid(sequence->relid, SET_LOCK);
		locked = true;
		order = syncpool_sequence_compare(sequence, &value);
	}
	if (is_to_be_set(run, order) && wanted >= bounds.seqmin && wanted <= bounds.seqmax)
	{
		value = sequence->remote;
		set_value(run, sequence->relid, value);
	}
	if (locked)
		UnlockRelationOid(sequence->relid, SET_LOCK);

	if (order == SYNCPOOL_SEQUENCE_DROPPED)
		return "It was dropped.";
	if (is_to_be_set(run, order) && value.last_value != wanted)
		return psprintf("The publisher's value, %lld, is outside its bounds (%lld to %lld).",
						(long long) wanted, (long long) bounds.seqmin, (long long) bounds.seqmax);

	if (order == SYNCPOOL_SEQUENCE_AHEAD && !run->allow_decrease)
		ereport(WARNING, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("sequence %s is ahead of the publisher's, and was left as it is",
					   sequence->name),
				errdetail("It is at %lld here and at %lld there.", (long long) value.last_value,
						  (long long) wanted),
				errhint("To set it back, pass allow_decrease => true."));
	*last_value = value.last_value;
	return NULL;
}

static void
put_sequence(Run *run, const SyncpoolSequence *sequence)
{
	int64 last_value = 0;
	const char *problem = set_sequence(run, sequence, &last_value);
	Datum values[] = {ObjectIdGetDatum(sequence->relid), Int64GetDatum(last_value)};
	bool nulls[] = {false, problem != NULL};

	if (problem)
		ereport(WARNING, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("could not set sequence %s", sequence->name),
				errdetail_internal("%s", problem));
	tuplestore_putvalues(run->result->setResult, run->result->setDesc, values, nulls);
}

static void
set_sequences(Run *run, List *sequences)
{
	PG_TRY();
	{
		ListCell *cell;

		foreach(cell, sequences)
		{
			CHECK_FOR_INTERRUPTS();
			put_sequence(run, lfirst(cell));
		}
	}
	PG_FINALLY();
	{
		if (has_too_many_locks(run))
			ResetSequenceCaches();
	}
	PG_END_TRY();
}

/*
 * Its owner may set sequences even with password_required = false, which keeps it
 * from other functions: it gets only those that go with what is published.
 */
static Subscription *
owned_subscription(FunctionCallInfo fcinfo)
{
	Subscription *sub = syncpool_arg_visible_subscription(fcinfo);

	if (!object_ownercheck(SubscriptionRelationId, sub->oid, GetUserId()))
		aclcheck_error(ACLCHECK_NOT_OWNER, OBJECT_SUBSCRIPTION, sub->name);
	return sub;
}

/* Version 1.0 of the SQL definition has only the first argument. */
static bool
flag_argument(FunctionCallInfo fcinfo, int number, const char *name)
{
	if (number >= PG_NARGS())
		return false;
	if (PG_ARGISNULL(number))
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				errmsg("%s must not be null", name));
	return PG_GETARG_BOOL(number);
}

Datum
syncpool_sync_sequences(PG_FUNCTION_ARGS)
{
	Subscription *sub = owned_subscription(fcinfo);
	Run run = {.result = (ReturnSetInfo *) fcinfo->resultinfo,
			   .allow_decrease = flag_argument(fcinfo, 1, "allow_decrease")};
	bool all = flag_argument(fcinfo, 2, "include_unsubscribed");
	SyncpoolSequences sequences;
	SyncpoolConn *conn;
	ListCell *cell;

	PreventCommandIfReadOnly("syncpool.sync_sequences()");
	InitMaterializedSRF(fcinfo, 0);

	/* setval() cannot be rolled back, so first do all that may fail. */
	conn = syncpool_conn_open(syncpool_address_of(sub), "syncpool sequences", false);
	conn->patient = true;
	sequences = syncpool_sequences_fetch(conn, sub, all);
	syncpool_conn_close(conn);

	set_sequences(&run, sequences.paired);

	/* An application that is switched over would miss these. */
	foreach(cell, sequences.unpaired)
		ereport(WARNING, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("sequence %s on the publisher has no counterpart here",
					   (char *) lfirst(cell)));
	return (Datum) 0;
}
