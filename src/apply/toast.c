/*
 * toast.c
 *	  Fetches the large values that an INSERT in the stream lacks.
 *
 * An update that brings a row into a row filter is sent as an insert, but without
 * the TOASTed values that it left unchanged.  Core stores nulls for them.  We read
 * them from the publisher's row with that key.  They are right unless the key has
 * passed to another row, since any change of them is yet to come in the stream.  If
 * the row is still as the transaction left it, only that transaction can have passed
 * the key on, which our caller would see.
 */
#include "postgres.h"

#include "libpq/pqformat.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "apply/worker.h"
#include "base/stop_point.h"
#include "compat.h"
#include "publisher/connection.h"
#include "publisher/quote.h"

/* Lasts for the local transaction. */
static SyncpoolConn *conn = NULL;

bool
syncpool_toast_is_lacking(StringInfoData tuple)
{
	for (int columns = (int) pq_getmsgint(&tuple, 2); columns > 0; columns--)
	{
		int kind = pq_getmsgbyte(&tuple);

		if (kind == LOGICALREP_COLUMN_UNCHANGED)
			return SYNCPOOL_GUARD("fetch-toast");
		if (kind != LOGICALREP_COLUMN_NULL)
			(void) pq_getmsgbytes(&tuple, (int) pq_getmsgint(&tuple, 4));
	}
	return false;
}

static void
forget_connection(void *arg)
{
	conn = NULL;
}

static void
connect_for_transaction(void)
{
	static MemoryContextCallback callback = {.func = forget_connection};
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);

	conn = syncpool_conn_open(syncpool_address_of(MySubscription), "syncpool apply", false);
	MemoryContextRegisterResetCallback(TopTransactionContext, &callback);
	MemoryContextSwitchTo(caller);
}

/* The text of a value in the stream, which may have come in binary. */
static char *
value_text(const LogicalRepRelMapEntry *entry, const LogicalRepTupleData *data, int column)
{
	StringInfoData value = data->colvalues[column];
	Oid type;
	Oid receive;
	Oid output;
	Oid ioparam;
	bool is_varlena;

	if (data->colstatus[column] == LOGICALREP_COLUMN_TEXT)
		return value.data;

	type = get_atttype(entry->localreloid,
					   get_attnum(entry->localreloid, entry->remoterel.attnames[column]));
	type = getBaseType(type);
	getTypeBinaryInputInfo(type, &receive, &ioparam);
	getTypeOutputInfo(type, &output, &is_varlena);
	return OidOutputFunctionCall(output, OidReceiveFunctionCall(receive, &value, ioparam, -1));
}

/* The xmin of the row with this key, and the values that are lacking; or NULL. */
static const PGresult *
fetch_row(const LogicalRepRelMapEntry *entry, const LogicalRepTupleData *data)
{
	const LogicalRepRelation *remote = &entry->remoterel;
	const char *columns = "xmin";
	const char *shape = "* i";
	const char *key = NULL;
	const PGresult *result;

	for (int i = 0; i < Min(data->ncols, remote->natts); i++)
	{
		const char *name = syncpool_quote_name(remote->attnames[i]);

		if (data->colstatus[i] == LOGICALREP_COLUMN_UNCHANGED)
		{
			columns = psprintf("%s, %s", columns, name);
			shape = psprintf("%sT", shape);
		}
		else if (data->colstatus[i] != LOGICALREP_COLUMN_NULL && bms_is_member(i, remote->attkeys))
			key = psprintf("%s AND %s = %s", key ? key : "true", name,
						   quote_literal_cstr(value_text(entry, data, i)));
	}
	if (key == NULL)
		return NULL;

	if (conn == NULL)
		connect_for_transaction();
	result =
		syncpool_conn_try(conn,
						  psprintf("BEGIN READ ONLY; SELECT %s FROM %s WHERE %s LIMIT 2", columns,
								   syncpool_quote_qualified(remote->nspname, remote->relname), key),
						  shape);

	/* Planning runs the code of the table's owner, whose settings must not last. */
	syncpool_conn_command(conn, "ROLLBACK");
	return !syncpool_result_failed(result) && PQntuples(result) == 1 ? result : NULL;
}

bool
syncpool_toast_complete(const LogicalRepRelMapEntry *entry, StringInfo message, TransactionId xid)
{
	LogicalRepTupleData data;
	const PGresult *row;
	int fetched = 0;

	(void) pq_getmsgbyte(message);
	(void) logicalrep_read_insert(message, &data);
	row = fetch_row(entry, &data);

	initStringInfo(message);
	pq_sendbyte(message, LOGICAL_REP_MSG_INSERT);
	pq_sendint32(message, entry->remoterel.remoteid);
	pq_sendbyte(message, 'N');
	pq_sendint16(message, data.ncols);
	for (int i = 0; i < data.ncols; i++)
	{
		char kind = data.colstatus[i];
		StringInfoData value = data.colvalues[i];

		if (kind == LOGICALREP_COLUMN_UNCHANGED && row && !PQgetisnull(row, 0, ++fetched))
		{
			kind = LOGICALREP_COLUMN_TEXT;
			value.data = PQgetvalue(row, 0, fetched);
			value.len = PQgetlength(row, 0, fetched);
		}
		else if (kind == LOGICALREP_COLUMN_UNCHANGED)
			kind = LOGICALREP_COLUMN_NULL;

		pq_sendbyte(message, kind);
		if (kind == LOGICALREP_COLUMN_NULL)
			continue;
		pq_sendint32(message, value.len);
		pq_sendbytes(message, value.data, value.len);
	}
	return row && syncpool_result_int(row, 0, 0) == xid;
}
