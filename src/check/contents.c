/*
 * contents.c
 *	  Has a table that replication does not carry been copied by other means?
 *
 * Each side's rows are printed as COPY would print them, and their hashes are
 * added up.  The publisher's come by a plain COPY, which runs none of the table
 * owner's code, and nothing of them is kept or shown.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/tableam.h"
#include "common/hashfn.h"
#include "executor/tuptable.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "check/local.h"
#include "check/switchover.h"
#include "compat.h"
#include "publisher/quote.h"

/* Once the publisher has this many more rows than we have, counting on is not worth the time. */
#define MAX_EXCESS_ROWS 100000

typedef struct Comparison
{
	SyncpoolCheck *check;
	const SyncpoolRemoteTable *remote;
	Oid relid;
	SyncpoolContents *contents;
	StringInfoData columns;
	uint64 local_sum;
	uint64 remote_sum;
} Comparison;

static uint64
hash_row(const StringInfoData *row)
{
	return hash_bytes_extended((const unsigned char *) row->data, row->len, 0);
}

static void
append_escaped(StringInfo row, const char *value)
{
	static const char special[] = "\\\b\f\n\r\t\v";
	static const char letters[] = "\\bfnrtv";

	while (*value)
	{
		size_t plain = strcspn(value, special);

		appendBinaryStringInfo(row, value, (int) plain);
		value += plain;
		if (*value)
			appendStringInfo(row, "\\%c", letters[strchr(special, *value++) - special]);
	}
}

static void
print_row(StringInfo row, TupleTableSlot *slot, List *positions, FmgrInfo *outputs)
{
	ListCell *cell;

	slot_getallattrs(slot);
	foreach(cell, positions)
	{
		int i = lfirst_int(cell);

		if (foreach_current_index(cell) > 0)
			appendStringInfoChar(row, '\t');
		if (slot->tts_isnull[i])
			appendStringInfoString(row, "\\N");
		else
			append_escaped(row, OutputFunctionCall(&outputs[i], slot->tts_values[i]));
	}
	appendStringInfoChar(row, '\n');
}

/* Also lists the columns for the publisher's COPY. */
static void
sum_local_rows(Comparison *comparison)
{
	Relation rel = table_open(comparison->relid, AccessShareLock);
	TupleDesc desc = RelationGetDescr(rel);
	FmgrInfo *outputs = palloc0((desc->natts + 1) * sizeof(FmgrInfo));
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "syncpool row",
												  ALLOCSET_DEFAULT_SIZES);
	TupleTableSlot *slot = table_slot_create(rel, NULL);
	TableScanDesc scan = table_beginscan(rel, GetActiveSnapshot(), 0, NULL);
	List *positions = NIL;

	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(desc, i);
		Oid output;
		bool is_varlena;

		if (column->attisdropped || column->attgenerated)
			continue;
		getTypeOutputInfo(column->atttypid, &output, &is_varlena);
		fmgr_info(output, &outputs[i]);
		appendStringInfo(&comparison->columns, "%s%s", positions ? ", " : "(",
						 syncpool_quote_name(NameStr(column->attname)));
		positions = lappend_int(positions, i);
	}
	appendStringInfoString(&comparison->columns, positions ? ")" : "");

	while (table_scan_getnextslot(scan, ForwardScanDirection, slot))
	{
		MemoryContext caller = MemoryContextSwitchTo(context);
		StringInfoData row;

		CHECK_FOR_INTERRUPTS();
		initStringInfo(&row);
		print_row(&row, slot, positions, outputs);
		comparison->local_sum += hash_row(&row);
		comparison->contents->local_rows++;
		MemoryContextSwitchTo(caller);
		MemoryContextReset(context);
	}
	table_endscan(scan);
	ExecDropSingleTupleTableSlot(slot);
	MemoryContextDelete(context);
	table_close(rel, AccessShareLock);
}

static bool
add_remote_row(StringInfo row, void *arg)
{
	Comparison *comparison = arg;
	SyncpoolContents *contents = comparison->contents;

	comparison->remote_sum += hash_row(row);
	return ++contents->remote_rows < contents->local_rows + MAX_EXCESS_ROWS;
}

static void
compare(void *arg)
{
	Comparison *comparison = arg;
	SyncpoolContents *contents = comparison->contents;

	syncpool_use_print_settings();
	initStringInfo(&comparison->columns);
	if (OidIsValid(comparison->relid))
		sum_local_rows(comparison);

	contents->counted_all = syncpool_check_read_rows(
		comparison->check,
		psprintf("COPY %s %s TO STDOUT",
				 syncpool_quote_qualified(comparison->remote->nspname, comparison->remote->relname),
				 comparison->columns.data),
		add_remote_row, comparison);
	contents->equal = contents->local_rows == contents->remote_rows &&
					  comparison->local_sum == comparison->remote_sum;
}

ErrorData *
syncpool_contents_compare(SyncpoolCheck *check, const SyncpoolRemoteTable *remote, Oid relid,
						  SyncpoolContents *contents)
{
	Comparison comparison = {.check = check,
							 .remote = remote,
							 .relid = relid,
							 .contents = contents};

	*contents = (SyncpoolContents){0};
	return syncpool_check_attempt(compare, &comparison);
}
