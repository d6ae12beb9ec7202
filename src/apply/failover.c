/*
 * failover.c
 *	  Stops replication if the publisher has lost WAL that the subscription passed.
 *
 * A standby that is promoted writes new WAL from the point where it stopped
 * replaying.  If the subscription's origin, or the cutover of a table, lies
 * beyond that point, the tables can hold rows that the publisher no longer has,
 * and the apply worker would skip new changes up to the old position.
 *
 * So we record the timeline on which the apply worker streams, and that of each
 * cutover, and look them up in the publisher's history at the worker's start.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "executor/tuptable.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "apply/worker.h"
#include "base/stop_point.h"
#include "base/system.h"
#include "catalog/records.h"
#include "compat.h"
#include "target/origin.h"

#define TABLES_NAMED 10
#define MAX_REPLY_COLUMNS 4

typedef struct Check
{
	WalReceiverConn *conn;
	SyncpoolStreamRecord now;
	char *history; /* of the present timeline; fetched when first needed */

	/* The tables whose cutover is in lost WAL. */
	int ntables;
	StringInfoData names;
	bool any_unready;
	XLogRecPtr lost_from;

	/* The latest cutover on this publisher. */
	SyncpoolStreamRecord cutover;
	XLogRecPtr cutover_lsn;
} Check;

/* Runs a command on the apply worker's connection, and returns its one row as text. */
static char **
ask_publisher(WalReceiverConn *conn, const char *command, int ncolumns)
{
	static const Oid types[MAX_REPLY_COLUMNS] = {TEXTOID, TEXTOID, TEXTOID, TEXTOID};
	WalRcvExecResult *result = walrcv_exec(conn, command, ncolumns, types);
	char **values = palloc(ncolumns * sizeof(char *));
	TupleTableSlot *row = NULL;

	if (result->status == WALRCV_OK_TUPLES)
		row = MakeSingleTupleTableSlot(result->tupledesc, &TTSOpsMinimalTuple);
	if (row == NULL || !tuplestore_gettupleslot(result->tuplestore, true, false, row))
		ereport(ERROR, errcode(ERRCODE_CONNECTION_FAILURE),
				errmsg("could not read the publisher's timeline: %s",
					   result->err ? result->err : "it sent no row"));

	for (int i = 0; i < ncolumns; i++)
	{
		bool isnull;
		Datum value = slot_getattr(row, i + 1, &isnull);

		values[i] = isnull ? "" : TextDatumGetCString(value);
	}
	ExecDropSingleTupleTableSlot(row);
	walrcv_clear_result(result);
	return values;
}

static XLogRecPtr
parse_lsn(const char *text)
{
	char *end;
	uint64 high = strtoul(text, &end, 16);

	return *end == '/' ? high << 32 | strtoul(end + 1, NULL, 16) : InvalidXLogRecPtr;
}

/*
 * The position up to which the publisher has the WAL of a timeline.  For one
 * that is not in its history at all, we can vouch for none.
 */
static XLogRecPtr
end_of_timeline(Check *check, int32 timeline)
{
	if (timeline == check->now.timeline)
		return PG_UINT64_MAX;
	if (timeline > check->now.timeline)
		return InvalidXLogRecPtr;

	if (check->history == NULL)
		check->history = ask_publisher(check->conn,
									   psprintf("TIMELINE_HISTORY %d", check->now.timeline), 2)[1];

	/* Each line has an ancestor, and the position at which it was left. */
	for (const char *line = check->history; line; line = strchr(line + 1, '\n'))
	{
		char *rest;

		if (strtol(line, &rest, 10) == timeline)
			return parse_lsn(rest);
	}
	return InvalidXLogRecPtr;
}

/*
 * Visits a table's record.  Notes the table if its cutover lies in WAL that the publisher
 * has lost.
 */
static void
check_cutover(SyncpoolRecord *record, void *arg)
{
	Check *check = arg;
	XLogRecPtr end;

	if (record->state != SYNCPOOL_SYNCED || record->publisher_id != check->now.publisher_id)
		return;
	if (record->position > check->cutover_lsn)
	{
		check->cutover = (SyncpoolStreamRecord){record->publisher_id, record->timeline, true};
		check->cutover_lsn = record->position;
	}
	if (record->position <= (end = end_of_timeline(check, record->timeline)))
		return;

	if (check->ntables++ < TABLES_NAMED)
		appendStringInfo(&check->names, "%s%s", check->names.len > 0 ? ", " : "",
						 quote_qualified_identifier(get_namespace_name(
														get_rel_namespace(record->relid)),
													get_rel_name(record->relid)));
	if (syncpool_rel_state(record->subid, record->relid) == SUBREL_STATE_SYNCDONE)
	{
		check->any_unready = true;
		check->lost_from = end;
	}
}

/*
 * Is the origin's position in lost WAL?  The stream of a standby follows it to
 * a new timeline without a restart, which shows in the slot having moved on.
 */
static bool
origin_is_lost(Check *check, const SyncpoolStreamRecord *last, XLogRecPtr origin,
			   XLogRecPtr confirmed)
{
	XLogRecPtr end;

	if (last == NULL || last->publisher_id != check->now.publisher_id)
		return false;
	end = end_of_timeline(check, last->timeline);
	if (origin <= end || (last->standby && !XLogRecPtrIsInvalid(end) && confirmed > end))
		return false;
	check->lost_from = end;
	return true;
}

static void
report_lost_wal(const Check *check, XLogRecPtr origin)
{
	StringInfoData detail;

	initStringInfo(&detail);
	appendStringInfo(
		&detail, "The publisher is now on timeline %d, and has the former WAL only up to %X/%X.",
		check->now.timeline, LSN_FORMAT_ARGS(check->lost_from));
	if (check->ntables > 0)
		appendStringInfo(&detail, " These tables were synced after that: %s%s.", check->names.data,
						 check->ntables > TABLES_NAMED ?
							 psprintf(" and %d more", check->ntables - TABLES_NAMED) :
							 "");
	if (origin > check->lost_from)
		appendStringInfo(
			&detail,
			" Any table that was changed up to %X/%X can hold rows that the publisher lacks.",
			LSN_FORMAT_ARGS(origin));

	ereport(
		ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
		errmsg("the publisher has lost WAL that subscription \"%s\" has passed",
			   MySubscription->name),
		errdetail_internal("%s", detail.data),
		errhint(
			"Disable the subscription, run SELECT pg_replication_origin_advance('%s', '%X/%X'), and enable it. "
			"Call syncpool.resync() for the tables that were synced after that position, and syncpool.verify() for the others.",
			syncpool_apply_origin(MySubscription->oid),
			LSN_FORMAT_ARGS(Min(origin, check->lost_from))));
}

TransactionId
syncpool_failover_check(WalReceiverConn *conn, XLogRecPtr position)
{
	Oid subid = MySubscription->oid;
	Check check = {.conn = conn};
	const SyncpoolStreamRecord *stored;
	const SyncpoolStreamRecord *last;
	TimeLineID timeline;
	TransactionId catalog_xmin;
	char **status;

	/* In this order, a promotion in between cannot make a primary pass for a standby. */
	check.now.publisher_id = (int64) strtou64(walrcv_identify_system(conn, &timeline), NULL, 10);
	check.now.timeline = (int32) timeline;
	status = ask_publisher(
		conn,
		psprintf("SELECT pg_catalog.pg_is_in_recovery(), confirmed_flush_lsn,"
				 " catalog_xmin FROM (SELECT) one LEFT JOIN"
				 " pg_catalog.pg_replication_slots ON slot_name OPERATOR(pg_catalog.=) %s",
				 quote_literal_cstr(MySubscription->slotname)),
		3);
	catalog_xmin = atooid(status[2]);
	check.now.standby = status[0][0] == 't';

	initStringInfo(&check.names);
	syncpool_records_visit(subid, check_cutover, &check);

	/* A worker that was running when the extension was updated has left no record. */
	stored = syncpool_stream_record_get(subid);
	last = stored ? stored : &check.cutover;
	if ((origin_is_lost(&check, last, position, parse_lsn(status[1])) || check.any_unready) &&
		SYNCPOOL_GUARD("lost-wal"))
		report_lost_wal(&check, position);

	if (stored == NULL || stored->publisher_id != check.now.publisher_id ||
		stored->timeline != check.now.timeline || stored->standby != check.now.standby)
		syncpool_stream_record_put(subid, &check.now);
	return catalog_xmin;
}
