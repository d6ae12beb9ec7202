/*
 * slot.c
 *	  Replication slots on the publisher, through an ordinary connection.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "publisher/slot.h"

/* A backend whose connection we have just closed goes by itself. */
#define VACATE_GRACE_MS 100

#define VACATE_LIMIT_MS 10000

SyncpoolSlotState
syncpool_slot_inspect(SyncpoolConn *conn, const char *name)
{
	SyncpoolSlotState state = {0};
	PGresult *result = syncpool_conn_query(
		conn,
		psprintf("SELECT database = current_database() AND restart_lsn IS NOT NULL"
				 " AND confirmed_flush_lsn IS NOT NULL"
				 " AND wal_status IS DISTINCT FROM 'lost' AND %s,"
				 " %s, active_pid, confirmed_flush_lsn, two_phase"
				 " FROM pg_replication_slots WHERE slot_name = %s",
				 conn->version >= 170000 ? "invalidation_reason IS NULL" :
				 conn->version >= 160000 ? "conflicting IS NOT TRUE" :
										   "true",
				 conn->version >= 170000 ? "failover" : "false", quote_literal_cstr(name)),
		"? BbILb");

	if (PQntuples(result) > 0)
	{
		state.exists = true;
		state.usable = syncpool_result_bool(result, 0, 0);
		state.failover = syncpool_result_bool(result, 0, 1);
		state.active_pid = (int) syncpool_result_int(result, 0, 2);
		state.confirmed = syncpool_result_lsn(result, 0, 3);
		state.two_phase = syncpool_result_bool(result, 0, 4);
	}
	return state;
}

void
syncpool_slot_vacate(SyncpoolConn *conn, const char *name, int spared_pid)
{
	TimestampTz start = GetCurrentTimestamp();
	char *literal = quote_literal_cstr(name);
	char *occupants =
		psprintf(" FROM (SELECT active_pid FROM pg_replication_slots WHERE slot_name = %s"
				 " UNION SELECT pid FROM pg_stat_activity"
				 "  WHERE application_name = %s AND usename = session_user) o(pid)"
				 " WHERE pid NOT IN (pg_backend_pid(), %d)",
				 literal, literal, spared_pid);

	for (long pause = 1;; pause = Min(pause * 2, VACATE_GRACE_MS))
	{
		PGresult *result = syncpool_conn_query(conn,
											   psprintf("SELECT pid, %s%s",
														syncpool_since(start) >= VACATE_GRACE_MS ?
															"pg_terminate_backend(pid)" :
															"false",
														occupants),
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

/* These calls read WAL, or wait for it, without a word. */
static void
slot_command(SyncpoolConn *conn, const char *sql, const char *verb, const char *name)
{
	PGresult *result;

	conn->patient = true;
	result = syncpool_conn_try(conn, sql, NULL);
	conn->patient = false;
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
