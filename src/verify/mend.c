/*
 * mend.c
 *	  Makes a table what the publisher's is under a snapshot, row by row.
 *
 * The apply worker has been taken off the table, so there is no cut to find: the
 * local table stands still, and whatever differs from the snapshot is written.
 * That includes the rows whose changes the apply worker had yet to apply.
 */
#include "postgres.h"

#include <limits.h>

#include "access/table.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/tuplestore.h"

#include "base/xact.h"
#include "compat.h"
#include "server/modify.h"
#include "verify/differences.h"
#include "verify/mend.h"
#include "verify/moves.h"

/* Fetching this much costs less than another pass. */
#define SPARE_BYTES (4 * 1024 * 1024)

/* Rows that spill to disk, and a slot for each direction. */
typedef struct Spool
{
	Tuplestorestate *store;
	TupleTableSlot *in;
	TupleTableSlot *out;
} Spool;

struct SyncpoolMending
{
	SyncpoolCompared *table;
	Snapshot snapshot; /* keeps the local rows where they are */
	NameData lossy_column;
	HTAB *moves; /* see moves.c; NULL if there is no backlog */

	Spool extra;   /* positions */
	Spool changed; /* positions ... */
	Spool changes; /* ... and their new values, in step */
	Spool missing; /* values */

	MemoryContext row_context;
	int64 updated;
};

static void
refuse(const SyncpoolCompared *table, const char *reason)
{
	ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("cannot repair table \"%s\": %s", table->source.relname, reason));
}

/* Readies the tables for comparison under the snapshot of the verifier's open transaction. */
static List *
plan_tables(SyncpoolVerifier *verifier, List *relids)
{
	List *tables = NIL;

	foreach_oid(relid, relids)
	{
		SyncpoolCompared *table = syncpool_compared_create(relid);

		if (table == NULL)
			ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE), errmsg("the table was dropped"));
		table->only_replicated = true;
		tables = lappend(tables, table);
	}

	syncpool_verifier_survey(verifier, tables);
	foreach_ptr(SyncpoolCompared, table, tables)
	{
		if (!OidIsValid(table->source.oid))
			refuse(table, "the publisher has no such table");
		if (!syncpool_compared_inspect(table, verifier->sub->oid, false))
			refuse(table, table->detail);
		if (table->withheld || table->shared)
			refuse(table, psprintf("its rows may rightly differ, as %s",
								   table->withheld ? table->withheld : table->shared));
	}

	(void) syncpool_verifier_plan(verifier, tables);
	foreach_ptr(SyncpoolCompared, table, tables)
	{
		if (table->detail || table->uncompared)
			refuse(table, table->detail ? table->detail : table->uncompared);
	}
	return tables;
}

/* Does the local table store values that do not come from the publisher? */
static bool
has_own_columns(const SyncpoolCompared *table)
{
	Relation rel = table_open(table->relid, AccessShareLock);
	int stored = 0;

	for (int i = 0; i < RelationGetNumberOfAttributes(rel); i++)
	{
		Form_pg_attribute column = TupleDescAttr(RelationGetDescr(rel), i);

		stored += !column->attisdropped && !column->attgenerated;
	}
	table_close(rel, AccessShareLock);
	return stored > table->layout->ncolumns;
}

List *
syncpool_mending_check(Subscription *sub, List *relids)
{
	SyncpoolVerifier verifier = {.sub = sub};
	List *with_own = NIL;
	MemoryContext caller;
	List *tables;

	verifier.context = AllocSetContextCreate(CurrentMemoryContext, "syncpool repair",
											 ALLOCSET_DEFAULT_SIZES);
	caller = MemoryContextSwitchTo(verifier.context);
	syncpool_verifier_attach(&verifier, syncpool_conn_open(syncpool_address_of(sub),
														   SYNCPOOL_VERIFY_APPLICATION, false));
	syncpool_conn_command(verifier.conn, "BEGIN READ ONLY");
	tables = plan_tables(&verifier, relids);
	MemoryContextSwitchTo(caller);
	foreach_ptr(const SyncpoolCompared, table, tables)
	{
		if (table->layout->keyed && has_own_columns(table))
			with_own = lappend_oid(with_own, table->relid);
	}
	MemoryContextDelete(verifier.context);
	return with_own;
}

static Spool
spool_create(TupleDesc desc)
{
	return (Spool){tuplestore_begin_heap(false, false, work_mem),
				   MakeSingleTupleTableSlot(desc, &TTSOpsVirtual),
				   MakeSingleTupleTableSlot(desc, &TTSOpsMinimalTuple)};
}

static void
spool_end(Spool *spool)
{
	ExecDropSingleTupleTableSlot(spool->in);
	ExecDropSingleTupleTableSlot(spool->out);
	tuplestore_end(spool->store);
}

/* Reads the next row into spool->out, and frees what was allocated for the last. */
static bool
spool_next(SyncpoolMending *mending, Spool *spool)
{
	CHECK_FOR_INTERRUPTS();
	ExecClearTuple(spool->out);
	MemoryContextReset(mending->row_context);
	return tuplestore_gettupleslot(spool->store, true, false, spool->out);
}

static void
create_spools(SyncpoolMending *mending)
{
	const SyncpoolLayout *layout = mending->table->layout;
	TupleDesc position = CreateTemplateTupleDesc(2);
	TupleDesc values = CreateTemplateTupleDesc(layout->ncolumns);

	TupleDescInitEntry(position, 1, "leaf", OIDOID, -1, 0);
	TupleDescInitEntry(position, 2, "tid", TIDOID, -1, 0);
	for (int i = 0; i < layout->ncolumns; i++)
		TupleDescInitEntry(values, (AttrNumber) (i + 1), NameStr(layout->columns[i].name),
						   layout->columns[i].type, -1, 0);

	mending->extra = spool_create(position);
	mending->changed = spool_create(position);
	mending->changes = spool_create(values);
	mending->missing = spool_create(values);
}

static void
put_position(Spool *spool, const SyncpoolRow *row)
{
	Datum values[] = {ObjectIdGetDatum(row->leaf), PointerGetDatum(&row->tid)};
	bool nulls[] = {false, false};

	tuplestore_putvalues(spool->store, spool->in->tts_tupleDescriptor, values, nulls);
}

static Oid
leaf_of(Spool *spool)
{
	slot_getallattrs(spool->out);
	return DatumGetObjectId(spool->out->tts_values[0]);
}

static ItemPointerData
tid_of(Spool *spool)
{
	slot_getallattrs(spool->out);
	return *(ItemPointer) DatumGetPointer(spool->out->tts_values[1]);
}

/*
 * Spools a row of the publisher's, converted to the local types and checked against their
 * domains.
 */
static void
put_values(Spool *spool, const SyncpoolRow *row, SyncpoolCodec *codecs)
{
	TupleTableSlot *slot = spool->in;

	for (int i = 0; i < slot->tts_tupleDescriptor->natts; i++)
	{
		const SyncpoolColumn *column = codecs[i].column;
		bool isnull = row->fields[i].data == NULL;
		Datum value = isnull ? (Datum) 0 : syncpool_field_convert(&codecs[i], row->fields[i]);

		if (column->type != column->base)
			domain_check(value, isnull, column->type, NULL, NULL);
		slot->tts_values[i] = value;
		slot->tts_isnull[i] = isnull;
	}
	tuplestore_putvalues(spool->store, slot->tts_tupleDescriptor, slot->tts_values,
						 slot->tts_isnull);
}

/*
 * Gives a row of the publisher's the hashes that it would have once it is stored
 * here, and the key under which it is known here.  So it meets its local row even
 * if a conversion changes the key, and cancels it if that is as good as it can be.
 */
static void
adjust_row(SyncpoolRow *row, SyncpoolCodec *codecs, void *arg)
{
	SyncpoolMending *mending = arg;
	const SyncpoolMove *move = NULL;
	uint64 key = 0;
	uint64 all = 0;

	for (int i = 0; i < mending->table->layout->ncolumns; i++)
	{
		const SyncpoolColumn *column = codecs[i].column;

		if (row->fields[i].data &&
			(column->base != column->source_base || column->typmod != column->source_typmod))
		{
			uint64 stored = syncpool_hash_value(&codecs[i],
												syncpool_field_convert(&codecs[i], row->fields[i]),
												false);

			if (stored != row->hashes[i])
				mending->lossy_column = column->name;
			row->hashes[i] = stored;
		}
		key ^= column->in_key ? row->hashes[i] : 0;
		all ^= row->hashes[i];
	}
	row->key = syncpool_hash_finish(key);
	row->hash = syncpool_hash_finish(all);
	if (mending->moves && (move = hash_search(mending->moves, &row->key, HASH_FIND, NULL)) != NULL)
		row->key = move->former;
}

/* Rows that have changed places can leave the sums equal. */
static void
mark_moves(const SyncpoolDigest *digest, void *arg)
{
	SyncpoolMending *mending = arg;
	const SyncpoolMove *move;
	HASH_SEQ_STATUS scan;

	if (mending->moves == NULL)
		return;
	hash_seq_init(&scan, mending->moves);
	while ((move = hash_seq_search(&scan)) != NULL)
	{
		int ending = syncpool_selection_find(&digest->selection, move->key);

		if (ending >= 0)
			syncpool_digest_bucket(digest, ending, move->key)->balance |= 1;
	}
}

static bool
note_difference(const SyncpoolRow *theirs, const SyncpoolRow *ours, SyncpoolCodec *codecs,
				void *arg)
{
	SyncpoolMending *mending = arg;

	if (ours)
		put_position(theirs ? &mending->changed : &mending->extra, ours);
	if (theirs)
		put_values(ours ? &mending->changes : &mending->missing, theirs, codecs);
	return true;
}

SyncpoolMending *
syncpool_mending_find(Subscription *sub, SyncpoolConn *conn, Oid relid,
					  const SyncpoolBacklog *backlog, int max_lanes, int64 *rows)
{
	SyncpoolMending *mending = palloc0(sizeof(SyncpoolMending));
	SyncpoolVerifier verifier = {.sub = sub,
								 .context = CurrentMemoryContext,
								 .max_lanes = max_lanes,
								 .holds_locks = true};
	SyncpoolSearch search = {.max_buckets = INT_MAX,
							 .max_rows = PG_INT64_MAX,
							 .spare_bytes = SPARE_BYTES,
							 .adjust = adjust_row,
							 .mark = mark_moves,
							 .visit = note_difference,
							 .arg = mending};
	int nest_level = NewGUCNestLevel();
	SyncpoolCompared *table;
	SyncpoolCut cut = {0};

	syncpool_output_settings_apply();
	syncpool_verifier_attach(&verifier, conn);
	table = mending->table = linitial(plan_tables(&verifier, list_make1_oid(relid)));
	cut.snapshot = mending->snapshot = RegisterSnapshot(GetLatestSnapshot());
	create_spools(mending);

	for (;;)
	{
		SyncpoolDigest *digest = syncpool_digest_create(table);
		SyncpoolPassStop why;

		if (backlog->record && table->layout->keyed)
			mending->moves = syncpool_moves_read(table, backlog);
		if (syncpool_pass_sum(&verifier, table, &cut, digest, false, &why) &&
			syncpool_differences_find(&verifier, table, &cut, digest, &search, &why))
		{
			*rows = syncpool_digest_total(digest).publisher_rows;
			break;
		}
		if (why.altered)
			refuse(table, "it was altered while it was read");
		if (!table->planned)
			refuse(table, psprintf("could not read the publisher's table: %s", why.refusal));

		/* Core's plain COPY may work where a query does not. */
		table->query_failure = pstrdup(why.refusal);
		if (!syncpool_compared_plan(&verifier, table) || table->uncompared)
			refuse(table, table->detail ? table->detail : table->uncompared);
	}

	AtEOXact_GUC(true, nest_level);
	return mending;
}

/* A search for missing rows, which runs in subtransactions that its spools must outlast. */
typedef struct Shortfall
{
	SyncpoolMending *mending;
	ResourceOwner owner;
	bool differs_otherwise;
} Shortfall;

static void
restart_shortfall(void *arg)
{
	Shortfall *shortfall = arg;
	MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(shortfall->mending));
	ResourceOwner owner = CurrentResourceOwner;

	if (shortfall->mending->missing.store)
		tuplestore_clear(shortfall->mending->missing.store);
	CurrentResourceOwner = shortfall->owner;
	create_spools(shortfall->mending);
	CurrentResourceOwner = owner;
	MemoryContextSwitchTo(caller);
	shortfall->differs_otherwise = false;
}

static bool
note_shortfall(const SyncpoolRow *theirs, const SyncpoolRow *ours, SyncpoolCodec *codecs, void *arg)
{
	Shortfall *shortfall = arg;

	shortfall->differs_otherwise |= ours != NULL;
	return ours == NULL && note_difference(theirs, ours, codecs, shortfall->mending);
}

SyncpoolMending *
syncpool_mending_find_missing(Subscription *sub, Oid relid)
{
	SyncpoolCompared *table = syncpool_compared_create(relid);
	SyncpoolMending *mending = palloc0(sizeof(SyncpoolMending));
	Shortfall shortfall = {mending, CurrentResourceOwner};
	SyncpoolSearch search = {.max_buckets = INT_MAX,
							 .max_rows = PG_INT64_MAX,
							 .spare_bytes = SPARE_BYTES,
							 .visit = note_shortfall,
							 .arg = &shortfall};

	if (table == NULL)
		return NULL;
	mending->table = table;
	table->only_replicated = true;
	table->search = &search;
	table->restart = restart_shortfall;
	syncpool_verifier_run(sub, list_make1(table));
	table->search = NULL;

	if (table->verdict != SYNCPOOL_DIFFERENT || table->behind || table->uncompared ||
		shortfall.differs_otherwise || mending->missing.store == NULL ||
		NameStr(mending->lossy_column)[0] != '\0')
		return NULL;
	return mending;
}

/* A row that a local session has deleted since is inserted. */
static void
update_in_place(void *arg)
{
	SyncpoolMending *mending = arg;

	while (spool_next(mending, &mending->changed) && spool_next(mending, &mending->changes))
	{
		MemoryContext caller = MemoryContextSwitchTo(mending->row_context);
		SyncpoolUpdateResult result = syncpool_row_update(leaf_of(&mending->changed),
														  tid_of(&mending->changed),
														  mending->changes.out);

		if (result == SYNCPOOL_ROW_GONE)
			syncpool_row_insert(mending->table->relid, mending->changes.out);
		mending->updated += result != SYNCPOOL_ROW_UNCHANGED;
		MemoryContextSwitchTo(caller);
	}
}

/* Deletes all the changed rows before it inserts any again, with their local columns. */
static void
update_by_replacing(SyncpoolMending *mending)
{
	Relation rel = table_open(mending->table->relid, NoLock);
	Spool whole = spool_create(CreateTupleDescCopy(RelationGetDescr(rel)));
	MemoryContext caller = CurrentMemoryContext;

	table_close(rel, NoLock);
	tuplestore_rescan(mending->changed.store);
	tuplestore_rescan(mending->changes.store);
	mending->updated = 0;

	while (spool_next(mending, &mending->changed) && spool_next(mending, &mending->changes))
	{
		MemoryContextSwitchTo(mending->row_context);
		if (syncpool_row_delete(leaf_of(&mending->changed), tid_of(&mending->changed), whole.in))
		{
			syncpool_row_overlay(whole.in, mending->changes.out);
			tuplestore_putvalues(whole.store, whole.in->tts_tupleDescriptor, whole.in->tts_values,
								 whole.in->tts_isnull);
			mending->updated++;
		}
		else
			tuplestore_puttupleslot(mending->missing.store, mending->changes.out);
		MemoryContextSwitchTo(caller);
	}

	while (spool_next(mending, &whole))
	{
		MemoryContextSwitchTo(mending->row_context);
		syncpool_row_insert(mending->table->relid, whole.out);
		MemoryContextSwitchTo(caller);
	}
	spool_end(&whole);
}

void
syncpool_mending_apply(SyncpoolMending *mending, SyncpoolRepairRecord *record)
{
	MemoryContext caller = CurrentMemoryContext;
	ErrorData *error;

	mending->row_context = AllocSetContextCreate(caller, "syncpool repair row",
												 ALLOCSET_DEFAULT_SIZES);

	/* An extra row may hold a unique value that another is to get. */
	while (spool_next(mending, &mending->extra))
	{
		MemoryContextSwitchTo(mending->row_context);
		record->deleted += syncpool_row_delete(leaf_of(&mending->extra), tid_of(&mending->extra),
											   NULL);
		MemoryContextSwitchTo(caller);
	}

	/* So may a changed one; and a row may belong in another partition. */
	if ((error = syncpool_attempt_nested(update_in_place, mending)) != NULL)
	{
		if (ERRCODE_TO_CATEGORY(error->sqlerrcode) != ERRCODE_INTEGRITY_CONSTRAINT_VIOLATION)
			ReThrowError(error);
		update_by_replacing(mending);
	}
	record->updated += mending->updated;

	while (spool_next(mending, &mending->missing))
	{
		MemoryContextSwitchTo(mending->row_context);
		syncpool_row_insert(mending->table->relid, mending->missing.out);
		record->inserted++;
		MemoryContextSwitchTo(caller);
	}
	record->lossy_column = mending->lossy_column;

	spool_end(&mending->extra);
	spool_end(&mending->changed);
	spool_end(&mending->changes);
	spool_end(&mending->missing);
	MemoryContextDelete(mending->row_context);
	UnregisterSnapshot(mending->snapshot);
}
