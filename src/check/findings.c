/*
 * findings.c
 *	  What syncpool.check(), check_switchover() and compare_schema() share: a
 *	  connection to the publisher, and a list of findings.
 */
#include "postgres.h"

#include "commands/dbcommands.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "replication/walreceiver.h"
#include "utils/builtins.h"

#include "base/xact.h"
#include "check/findings.h"
#include "common/settings.h"
#include "compat.h"
#include "sql/access.h"

#define SILENCE_LIMIT_MS 10000

typedef struct Finding
{
	SyncpoolSeverity severity;
	const char *code;
	Oid relid;
	const char *problem;
	const char *hint;
} Finding;

void
syncpool_check_begin(SyncpoolCheck *check, FunctionCallInfo fcinfo)
{
	List *observed;

	*check = (SyncpoolCheck){.sub = syncpool_arg_owned_subscription(fcinfo),
							 .sees_unpublished = superuser()};
	InitMaterializedSRF(fcinfo, 0);

	observed = syncpool_observe_subscriptions(syncpool_observe_begin(), check->sub->oid);
	if (observed == NIL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("subscription \"%s\" was dropped", check->sub->name));
	check->observed = linitial(observed);
}

static void
put_findings(ReturnSetInfo *result, List *findings, SyncpoolSeverity severity)
{
	foreach_ptr(const Finding, finding, findings)
	{
		Datum values[5];
		bool nulls[5] = {false, !OidIsValid(finding->relid), false, false, false};

		if (finding->severity != severity)
			continue;
		values[0] = CStringGetTextDatum(severity == SYNCPOOL_ERROR ? "error" : "warning");
		values[1] = ObjectIdGetDatum(finding->relid);
		values[2] = CStringGetTextDatum(finding->problem);
		values[3] = CStringGetTextDatum(finding->hint);
		values[4] = CStringGetTextDatum(finding->code);
		tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
	}
}

void
syncpool_check_end(SyncpoolCheck *check, FunctionCallInfo fcinfo)
{
	if (check->conn)
		syncpool_conn_close(check->conn);
	syncpool_observe_end();

	put_findings((ReturnSetInfo *) fcinfo->resultinfo, check->findings, SYNCPOOL_ERROR);
	put_findings((ReturnSetInfo *) fcinfo->resultinfo, check->findings, SYNCPOOL_WARNING);
}

void
syncpool_check_report(SyncpoolCheck *check, SyncpoolSeverity severity, const char *code, Oid relid,
					  const char *problem, const char *hint)
{
	Finding *finding = palloc(sizeof(Finding));

	*finding = (Finding){severity, code, relid, problem, hint};
	check->findings = lappend(check->findings, finding);
}

void
syncpool_check_report_error(SyncpoolCheck *check, SyncpoolSeverity severity, const char *code,
							Oid relid, const ErrorData *error, const char *hint)
{
	syncpool_check_report(check, severity, code, relid,
						  error->detail ? psprintf("%s: %s", error->message, error->detail) :
										  error->message,
						  error->hint ? error->hint : hint);
}

ErrorData *
syncpool_check_attempt(void (*function)(void *), void *arg)
{
	ErrorData *error = syncpool_attempt_undone(function, arg);

	if (error && error->sqlerrcode == ERRCODE_QUERY_CANCELED)
		ReThrowError(error);
	return error;
}

SyncpoolConn *
syncpool_check_conn(SyncpoolCheck *check)
{
	SyncpoolAddress *address;
	SyncpoolConn *conn = check->conn;
	StringInfoData sql;

	if (conn && conn->pg && PQtransactionStatus(conn->pg) == PQTRANS_IDLE)
		return conn;
	if (conn)
		syncpool_conn_close(conn);

	address = syncpool_address_of(check->sub);
	if (wal_receiver_timeout == 0 || wal_receiver_timeout > SILENCE_LIMIT_MS)
		address->timeout = SILENCE_LIMIT_MS;
	conn = syncpool_conn_open(address, SYNCPOOL_CHECK_APPLICATION, false);
	conn->patient = true;

	/* Without row_security a COPY fails where it would run a table's policies. */
	initStringInfo(&sql);
	appendStringInfoString(&sql, "SELECT set_config(name, value, false)"
								 " FROM (VALUES ('lock_timeout', '1s'), ('row_security', 'off')");
	syncpool_append_settings(&sql, SYNCPOOL_SET_CANONICAL, conn->version);
	syncpool_conn_command(conn, psprintf("%s) s (name, value)", sql.data));
	check->conn = conn;
	return conn;
}

void
syncpool_check_rules(SyncpoolCheck *check, const char *code, const SyncpoolDemand *demand)
{
	SyncpoolFlow flow = {syncpool_check_publisher_db(check),
						 syncpool_local_db(),
						 .forward = true,
						 .dbname = get_database_name(MyDatabaseId),
						 .code = code,
						 .subscription = check->sub->name,
						 .demand = demand};
	SyncpoolFindings found = {0};

	syncpool_apply_rules(&flow, SYNCPOOL_AT_FUNCTION, &found);
	for (const SyncpoolFinding *item = found.items; item < found.items + found.count; item++)
		syncpool_check_report(check, item->severity, code, InvalidOid, item->problem, item->hint);
}

static void
take_inventory(void *arg)
{
	SyncpoolCheck *check = arg;

	check->inventory = syncpool_inventory_take(syncpool_check_conn(check),
											   check->sub->publications);
}

bool
syncpool_check_connect(SyncpoolCheck *check)
{
	ErrorData *error = syncpool_check_attempt(take_inventory, check);

	if (error)
		syncpool_check_report_error(check, SYNCPOOL_ERROR, "publisher", InvalidOid, error,
									"Check the publisher, its pg_hba.conf and the "
									"subscription's connection string.");
	return error == NULL;
}

bool
syncpool_check_read_rows(SyncpoolCheck *check, const char *sql,
						 bool (*function)(StringInfo row, void *arg), void *arg)
{
	SyncpoolConn *conn = syncpool_check_conn(check);
	char **message = palloc0(sizeof(char *)); /* not on the stack, for PG_FINALLY */
	volatile bool complete = false;
	PGresult *result;

	syncpool_conn_send(conn, sql);
	(void) syncpool_conn_expect(conn, SYNCPOOL_COPY_OUT);
	PG_TRY();
	{
		StringInfoData row;
		int length;

		initStringInfo(&row);
		while ((length = syncpool_conn_receive(conn, message)) >= 0)
		{
			CHECK_FOR_INTERRUPTS();
			if (length == 0)
			{
				syncpool_conn_await(conn, SYNCPOOL_WAIT_COPY);
				continue;
			}
			resetStringInfo(&row);
			appendBinaryStringInfo(&row, *message, length);
			if (!function(&row, arg))
				break;
		}
		pfree(row.data);
		complete = length < 0;
	}
	PG_FINALLY();
	{
		PQfreemem(*message);
		if (!complete)
			syncpool_conn_close(conn);
	}
	PG_END_TRY();

	if (complete && (result = syncpool_conn_finish(conn, NULL)) && syncpool_result_failed(result))
		syncpool_result_raise(result, "could not read the table on the publisher");
	return complete;
}
