/*
 * slot.c
 *	  Replication slots on the publisher, through an ordinary connection.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "common/query.h"
#include "publisher/setup.h"
#include "publisher/slot.h"

/* A backend whose connection we have just closed goes by itself. */
#define VACATE_GRACE_MS 100

#define VACATE_LIMIT_MS 10000

#define STATE_SHAPE "? BbILbbI"

/*
 * Replication commands need the privileges of the user who has logged in, but
 * the SQL functions those of the current role, which ALTER ROLE can set to
 * another.  Tables are read as that role, as core reads them.
 */
static char *
as_session_user(const char *sql)
{
	return psprintf("SET LOCAL ROLE NONE; %s; SET LOCAL role TO DEFAULT", sql);
}

static char *
state_sql(const char *name)
{
	return psprintf(
		"SELECT database = current_database() AND restart_lsn IS NOT NULL"
		" AND confirmed_flush_lsn IS NOT NULL AND wal_status IS DISTINCT FROM 'lost'"
		" AND conflicting IS NOT TRUE AND invalidation_reason IS NULL, failover IS TRUE,"
		" active_pid, confirmed_flush_lsn, two_phase IS TRUE, " SYNCPOOL_EXPIRES_SLOTS
		", catalog_xmin FROM %s s WHERE slot_name = %s",
		syncpool_sql(&(SyncpoolDb){0}, "parts/slots", NULL), quote_literal_cstr(name));
}

static SyncpoolSlotState
state_from(SyncpoolConn *conn, const PGresult *result)
{
	SyncpoolSlotState state = {0};

	if (PQntuples(result) > 0)
	{
		state.exists = true;
		state.usable = syncpool_result_bool(result, 0, 0);
		state.failover = syncpool_result_bool(result, 0, 1);
		state.active_pid = (int) syncpool_result_int(result, 0, 2);
		state.confirmed = syncpool_result_lsn(result, 0, 3);
		state.two_phase = syncpool_result_bool(result, 0, 4);
		conn->expires_slots = syncpool_result_bool(result, 0, 5);
		state.catalog_xmin = (TransactionId) syncpool_result_int(result, 0, 6);
	}
	return state;
}

SyncpoolSlotState
syncpool_slot_inspect(SyncpoolConn *conn, const char *name)
{
	return state_from(conn, syncpool_conn_query(conn, state_sql(name), STATE_SHAPE));
}

static char *
from_occupants(const char *name, int spared_pid)
{
	char *literal = quote_literal_cstr(name);

	return psprintf(" FROM (SELECT active_pid FROM pg_replication_slots WHERE slot_name = %s"
					" UNION SELECT pid FROM pg_stat_activity"
					"  WHERE application_name = %s AND usename = session_user) o(pid)"
					" WHERE pid NOT IN (pg_backend_pid(), %d)",
					literal, literal, spared_pid);
}

void
syncpool_slot_vacate(SyncpoolConn *conn, const char *name, int spared_pid)
{
	TimestampTz start = GetCurrentTimestamp();
	char *occupants = from_occupants(name, spared_pid);

	for (long pause = 1;; pause = Min(pause * 2, VACATE_GRACE_MS))
	{
		PGresult *result = syncpool_conn_query(
			conn,
			as_session_user(psprintf("SELECT pg_stat_clear_snapshot(); SELECT pid, %s%s",
									 syncpool_since(start) >= VACATE_GRACE_MS ?
										 "pg_terminate_backend(pid)" :
										 "false",
									 occupants)),
			"* iB");

		if (PQntuples(result) == 0)
			return;
		if (syncpool_since(start) >= VACATE_LIMIT_MS)
			ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE),
					errmsg("replication slot \"%s\" is in use by process %s on the publisher", name,
						   PQgetvalue(result, 0, 0)),
					errhint("End that process."));
		syncpool_sleep(SYNCPOOL_WAIT_PUBLISHER, pause);
	}
}

SyncpoolSlotState
syncpool_slot_take_over(SyncpoolConn *conn, const char *name, int spared_pid, const char *model,
						SyncpoolSlotState *model_state)
{
	SyncpoolSlotState state;
	bool occupied;

	syncpool_conn_send(conn, psprintf("SELECT pid%s; %s; %s", from_occupants(name, spared_pid),
									  state_sql(name), state_sql(model)));
	occupied = PQntuples(syncpool_conn_expect(conn, "* i")) > 0;
	state = state_from(conn, syncpool_conn_expect(conn, STATE_SHAPE));
	*model_state = state_from(conn, syncpool_conn_expect(conn, STATE_SHAPE));
	(void) syncpool_conn_finish(conn, NULL);
	if (!occupied)
		return state;

	syncpool_slot_vacate(conn, name, spared_pid);
	return syncpool_slot_inspect(conn, name);
}

/* Runs SQL that acts on a slot.  The verb is for the error message. */
static void
slot_command(SyncpoolConn *conn, const char *sql, const char *verb, const char *name)
{
	PGresult *result = syncpool_conn_try(conn, as_session_user(sql), NULL);

	if (syncpool_result_failed(result))
		syncpool_result_raise(result, psprintf("could not %s replication slot \"%s\"", verb, name));
}

void
syncpool_slot_clone(SyncpoolConn *conn, const char *name, const char *model)
{
	slot_command(conn,
				 psprintf("SELECT pg_copy_logical_replication_slot(%s, %s, false, 'pgoutput')",
						  quote_literal_cstr(model), quote_literal_cstr(name)),
				 "create", name);
}

void
syncpool_slot_advance(SyncpoolConn *conn, const char *name, XLogRecPtr position)
{
	syncpool_slot_vacate(conn, name, 0);
	slot_command(conn,
				 psprintf("SELECT pg_replication_slot_advance(slot_name, '%X/%X')"
						  " FROM pg_replication_slots WHERE slot_name = %s"
						  " AND confirmed_flush_lsn <= '%X/%X'",
						  LSN_FORMAT_ARGS(position), quote_literal_cstr(name),
						  LSN_FORMAT_ARGS(position)),
				 "advance", name);
}

void
syncpool_slot_drop(SyncpoolConn *conn, const char *name, int spared_pid)
{
	syncpool_slot_vacate(conn, name, spared_pid);
	slot_command(conn,
				 psprintf("SELECT pg_drop_replication_slot(slot_name)"
						  " FROM pg_replication_slots WHERE slot_name = %s",
						  quote_literal_cstr(name)),
				 "drop", name);
}

/*
 * The publisher invalidates a slot that nobody has acquired for too long, and a
 * worker cannot attend to its slot while it builds an index.  So a backend there
 * does it: this loop advances the slot to where it stands, if it has lain idle
 * for a quarter of the timeout.  It holds no snapshot for more than a few
 * seconds, and ends with the slot or the connection.
 */
#define KEEP_LOOP \
	"DECLARE pause interval; BEGIN" \
	" WHILE EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = %s) LOOP" \
	"  pause := nullif(current_setting('idle_replication_slot_timeout'), '0')::interval / 4;" \
	"  BEGIN" \
	"   PERFORM pg_replication_slot_advance(slot_name, confirmed_flush_lsn)" \
	"   FROM pg_replication_slots WHERE slot_name = %s AND confirmed_flush_lsn IS NOT NULL" \
	"   AND inactive_since < clock_timestamp() - pause;" \
	"  EXCEPTION WHEN object_in_use THEN END;" \
	"  COMMIT; PERFORM pg_sleep_for(least(pause, '5s')); COMMIT;" \
	" END LOOP; END"

/* The connection that runs the loop, in a context of its own under that of its owner. */
static SyncpoolConn *keeper = NULL;
static MemoryContext keeper_context = NULL;

static void
forget_keeper(void *arg)
{
	keeper = NULL;
	keeper_context = NULL;
}

/* Logs the error that has ended the loop, if one has. */
static bool
keeper_is_running(const char *name)
{
	PGresult *result;

	if (keeper == NULL || !PQconsumeInput(keeper->pg))
		return false;
	if (PQisBusy(keeper->pg))
		return true;

	result = PQgetResult(keeper->pg);
	if (result && syncpool_result_failed(result))
		ereport(LOG, errmsg("could not keep replication slot \"%s\" in use: %s", name,
							syncpool_result_message(result)));
	PQclear(result);
	return false;
}

void
syncpool_slot_keep(SyncpoolConn *conn, const char *name)
{
	static MemoryContextCallback cleanup = {.func = forget_keeper};
	char *literal;
	MemoryContext caller;

	if (conn->expires_slots && keeper_is_running(name))
		return;
	if (keeper_context)
		MemoryContextDelete(keeper_context);
	if (!conn->expires_slots)
		return;

	keeper_context = AllocSetContextCreate(GetMemoryChunkContext(conn), "syncpool slot keeper",
										   ALLOCSET_SMALL_SIZES);
	MemoryContextRegisterResetCallback(keeper_context, &cleanup);
	caller = MemoryContextSwitchTo(keeper_context);
	literal = quote_literal_cstr(name);
	keeper = syncpool_conn_open(conn->address, "syncpool keeper", conn->pooled);

	/* A loop can commit only if it is the sole statement of its message. */
	syncpool_conn_command(keeper, "SET ROLE NONE");
	syncpool_conn_send(keeper, psprintf("DO %s",
										quote_literal_cstr(psprintf(KEEP_LOOP, literal, literal))));
	MemoryContextSwitchTo(caller);
}
