/*
 * db.c
 *	  The publisher's database and this one, for the queries of src/common.
 */
#include "postgres.h"

#include "executor/spi.h"

#include "base/xact.h"
#include "common/settings.h"
#include "compat.h"
#include "publisher/db.h"

typedef struct PublisherDb
{
	SyncpoolDb db;
	SyncpoolConn *conn;
} PublisherDb;

typedef struct LocalQuery
{
	const char *sql;
	SyncpoolResult *result;
} LocalQuery;

static void
fail(SyncpoolDb *db, const char *message)
{
	ereport(ERROR, errcode(ERRCODE_PROTOCOL_VIOLATION), errmsg("%s", message));
}

static void
report_lock(const SyncpoolDb *db)
{
	ereport(ERROR, errcode(ERRCODE_LOCK_NOT_AVAILABLE),
			errmsg("could not read the %s's definitions, because a table is locked", db->label),
			errhint(SYNCPOOL_LOCK_HINT));
}

static SyncpoolResult *
run_on_publisher(SyncpoolDb *db, const char *sql)
{
	PGresult *result = syncpool_conn_try(((PublisherDb *) db)->conn, sql, NULL);

	if (!syncpool_result_failed(result))
		return syncpool_result_from(db, result);
	if (syncpool_result_sqlstate(result) == ERRCODE_LOCK_NOT_AVAILABLE)
		report_lock(db);
	syncpool_result_raise(result, "could not read the publisher's catalog");
}

SyncpoolDb *
syncpool_publisher_db(SyncpoolConn *conn)
{
	PublisherDb *publisher = palloc(sizeof(PublisherDb));

	*publisher = (PublisherDb){{run_on_publisher, fail, conn->version, "publisher"}, conn};
	return &publisher->db;
}

int
syncpool_get_place(const SyncpoolResult *result, int row, int count)
{
	int64 place = syncpool_get_int(result, row, "i");

	if (place < 1 || place > count)
		fail(result->db, "the publisher described a table that was not asked for");
	return (int) place - 1;
}

void
syncpool_set_local(const char *name, const char *value)
{
	(void) set_config_option(name, value, PGC_SUSET, PGC_S_SESSION, GUC_ACTION_LOCAL, true, 0,
							 false);
}

void
syncpool_use_print_settings(void)
{
	for (const SyncpoolSetting *setting = syncpool_settings; setting->name; setting++)
	{
		if (setting->group != SYNCPOOL_SET_SESSION)
			syncpool_set_local(setting->name, setting->value);
	}
	syncpool_set_local("search_path", "pg_catalog, pg_temp");
	syncpool_set_local("lock_timeout", "1s");
}

static void
execute(void *arg)
{
	MemoryContext caller = CurrentMemoryContext;
	LocalQuery *query = arg;
	SyncpoolResult *result = query->result;
	char **next;

	syncpool_use_print_settings();
	SPI_connect();
	if (SPI_execute(query->sql, true, 0) != SPI_OK_SELECT)
		elog(ERROR, "could not query the catalog");

	MemoryContextSwitchTo(caller);
	result->count = (int) SPI_processed;
	result->width = SPI_tuptable->tupdesc->natts;
	next = result->names =
		palloc_extended(((Size) result->count + 1) * result->width * sizeof(char *),
						MCXT_ALLOC_HUGE);
	for (int column = 1; column <= result->width; column++)
		*next++ = SPI_fname(SPI_tuptable->tupdesc, column);
	result->values = next;
	for (int row = 0; row < result->count; row++)
	{
		for (int column = 1; column <= result->width; column++)
			*next++ = SPI_getvalue(SPI_tuptable->vals[row], SPI_tuptable->tupdesc, column);
	}
	SPI_finish();
}

static SyncpoolResult *
run_locally(SyncpoolDb *db, const char *sql)
{
	LocalQuery query = {sql, palloc0(sizeof(SyncpoolResult))};
	ErrorData *error = syncpool_attempt_undone(execute, &query);

	if (error && error->sqlerrcode == ERRCODE_LOCK_NOT_AVAILABLE)
		report_lock(db);
	if (error)
		ReThrowError(error);
	query.result->db = db;
	return query.result;
}

SyncpoolDb *
syncpool_local_db(void)
{
	static const char *const variables[] = {"publication", NULL, NULL};
	static SyncpoolDb db = {run_locally, fail, PG_VERSION_NUM, "subscriber", NULL, variables};

	return &db;
}
