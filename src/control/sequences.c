/*
 * sequences.c
 *	  syncpool.sync_sequences(): sets local sequences to the publisher's.
 *
 * A sequence is ours to set if a subscribed table owns it or draws on it, or
 * if it belongs to no table and no extension.  One that a column owns is paired
 * with that column's on the publisher, as the names need not agree; any other,
 * by its name.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/namespace.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_sequence.h"
#include "executor/spi.h"
#include "funcapi.h"
#include "tcop/utility.h"
#include "utils/builtins.h"
#include "utils/fmgrprotos.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "compat.h"
#include "publisher/connection.h"
#include "sql/access.h"

#define NO_PRIVILEGE \
	"The subscription's role on the publisher does not have the SELECT privilege on it."

/* Each is locked on the publisher until its message ends. */
#define SEQUENCES_PER_MESSAGE 50

/*
 * Both servers list their sequences with this.  The keys are made by hand, as
 * quote_ident() depends on the version.
 */
#define QUOTED(name) "'\"' || replace(" name ", '\"', '\"\"') || '\"'"
#define SEQUENCE_COLUMNS \
	"SELECT " QUOTED("n.nspname") " || '.' || " QUOTED("s.relname") ", " QUOTED( \
		"tn.nspname") " || '.' || " QUOTED("t.relname") " || '.' || " QUOTED("a.attname")
#define SEQUENCE_SOURCE \
	" FROM pg_class s JOIN pg_namespace n ON n.oid = s.relnamespace" \
	" LEFT JOIN pg_depend d ON d.classid = 'pg_class'::regclass AND d.objid = s.oid" \
	"  AND d.refclassid = 'pg_class'::regclass AND d.deptype IN ('a', 'i')" \
	" LEFT JOIN pg_class t ON t.oid = d.refobjid" \
	" LEFT JOIN pg_namespace tn ON tn.oid = t.relnamespace" \
	" LEFT JOIN pg_attribute a ON a.attrelid = t.oid AND a.attnum = d.refobjsubid" \
	" WHERE s.relkind = 'S' AND s.relpersistence <> 't'"
#define FREE_STANDING \
	"(t.oid IS NULL AND NOT EXISTS (SELECT FROM pg_depend e" \
	" WHERE e.classid = 'pg_class'::regclass AND e.objid = s.oid AND e.deptype = 'e'))"

/* The subscribed tables, their partitions, and the tables that they are partitions of. */
#define SUBSCRIBED \
	"WITH RECURSIVE down(oid) AS (SELECT srrelid FROM pg_subscription_rel WHERE srsubid = %u" \
	"  UNION SELECT inhrelid FROM down JOIN pg_inherits ON inhparent = down.oid" \
	"  JOIN pg_class p ON p.oid = inhrelid AND p.relispartition)," \
	" tables AS (TABLE down UNION SELECT relid FROM down, pg_partition_ancestors(down.oid)) "

/* Three quoted names and two dots. */
#define KEY_SIZE (3 * (2 * NAMEDATALEN + 3))

typedef struct Remote
{
	Oid oid;
	char *name;
	char *column; /* that owns it, or NULL */
	char *table_schema;
	char *table_name;
	bool free_standing;
	bool may_select;
	bool may_use;
	bool paired;

	const char *problem; /* or else: */
	int64 last_value;
	bool is_called;
} Remote;

typedef struct Local
{
	Oid relid;
	char *name;
	char *column;
	Remote *remote;
} Local;

typedef struct Entry
{
	char key[KEY_SIZE];
	Remote *remote;
} Entry;

PGDLLEXPORT Datum syncpool_sync_sequences(PG_FUNCTION_ARGS);
PG_FUNCTION_INFO_V1(syncpool_sync_sequences);

static List *
local_sequences(Oid subid)
{
	MemoryContext caller = CurrentMemoryContext;
	List *locals = NIL;
	char *sql =
		psprintf(SUBSCRIBED SEQUENCE_COLUMNS
				 ", s.oid" SEQUENCE_SOURCE " AND (" FREE_STANDING
				 " OR t.oid IN (TABLE tables) OR s.oid IN"
				 " (SELECT refobjid FROM pg_depend JOIN pg_attrdef f ON f.oid = objid"
				 "  WHERE classid = 'pg_attrdef'::regclass AND refclassid = 'pg_class'::regclass"
				 "  AND adrelid IN (TABLE tables))) ORDER BY n.nspname, s.relname",
				 subid);

	SPI_connect();
	if (SPI_execute(sql, true, 0) != SPI_OK_SELECT)
		elog(ERROR, "could not list the sequences");

	MemoryContextSwitchTo(caller);
	for (uint64 row = 0; row < SPI_processed; row++)
	{
		HeapTuple tuple = SPI_tuptable->vals[row];
		Local *local = palloc0(sizeof(Local));
		bool isnull;

		local->name = SPI_getvalue(tuple, SPI_tuptable->tupdesc, 1);
		local->column = SPI_getvalue(tuple, SPI_tuptable->tupdesc, 2);
		local->relid = DatumGetObjectId(SPI_getbinval(tuple, SPI_tuptable->tupdesc, 3, &isnull));
		locals = lappend(locals, local);
	}
	SPI_finish();
	return locals;
}

static List *
remote_sequences(SyncpoolConn *conn)
{
	PGresult *result = syncpool_conn_query(
		conn,
		SEQUENCE_COLUMNS
		", " FREE_STANDING ", has_sequence_privilege(s.oid, 'SELECT')"
		" AND has_schema_privilege(n.oid, 'USAGE'), has_sequence_privilege(s.oid, 'SELECT, USAGE'),"
		" s.oid, tn.nspname, t.relname" SEQUENCE_SOURCE " ORDER BY n.nspname, s.relname",
		"* tTbBBiTT");
	List *remotes = NIL;

	for (int row = 0; row < PQntuples(result); row++)
	{
		Remote *remote = palloc0(sizeof(Remote));

		remote->name = PQgetvalue(result, row, 0);
		remote->column = PQgetisnull(result, row, 1) ? NULL : PQgetvalue(result, row, 1);
		remote->free_standing = syncpool_result_bool(result, row, 2);
		remote->may_select = syncpool_result_bool(result, row, 3);
		remote->may_use = syncpool_result_bool(result, row, 4);
		remote->oid = (Oid) syncpool_result_int(result, row, 5);
		remote->table_schema = PQgetvalue(result, row, 6);
		remote->table_name = PQgetvalue(result, row, 7);
		remotes = lappend(remotes, remote);
	}
	return remotes;
}

static void
add_entry(HTAB *entries, const char *key, Remote *remote)
{
	bool found;
	Entry *entry = hash_search(entries, key, HASH_ENTER, &found);

	/* A column can own several sequences; their names then have to tell. */
	entry->remote = found ? NULL : remote;
}

static Remote *
find_entry(HTAB *entries, const char *key)
{
	Entry *entry = key ? hash_search(entries, key, HASH_FIND, NULL) : NULL;

	return entry ? entry->remote : NULL;
}

static void
pair_sequences(List *locals, List *remotes)
{
	HASHCTL control = {.keysize = KEY_SIZE,
					   .entrysize = sizeof(Entry),
					   .hcxt = CurrentMemoryContext};
	HTAB *entries = hash_create("syncpool sequences", 256, &control,
								HASH_ELEM | HASH_STRINGS | HASH_CONTEXT);
	ListCell *cell;

	foreach(cell, remotes)
	{
		Remote *remote = lfirst(cell);

		add_entry(entries, remote->name, remote);
		if (remote->column)
			add_entry(entries, remote->column, remote);
	}
	foreach(cell, locals)
	{
		Local *local = lfirst(cell);

		local->remote = find_entry(entries, local->column);
		if (local->remote == NULL)
			local->remote = find_entry(entries, local->name);
		if (local->remote)
			local->remote->paired = true;
	}
}

/* Returns how many it has dealt with: the publisher stops at an error. */
static int
read_some(SyncpoolConn *conn, List *remotes, int first)
{
	int count = Min(list_length(remotes) - first, SEQUENCES_PER_MESSAGE);
	int done = 0;
	bool failed = false;
	StringInfoData sql;

	initStringInfo(&sql);
	for (int i = 0; i < count; i++)
	{
		Remote *remote = list_nth(remotes, first + i);

		/* USAGE alone shows the value of a sequence that has been called. */
		if (remote->may_select)
			appendStringInfo(&sql, "SELECT last_value, is_called FROM %s;", remote->name);
		else
			appendStringInfo(&sql, "SELECT pg_sequence_last_value(%u), true;", remote->oid);
	}

	syncpool_conn_send(conn, sql.data);
	while (done < count && !failed)
	{
		Remote *remote = list_nth(remotes, first + done++);
		PGresult *result = syncpool_conn_next(conn, "1 Ib");

		failed = syncpool_result_failed(result);
		if (failed)
			remote->problem = psprintf("The publisher's could not be read: %s.",
									   syncpool_result_message(result));
		else if (PQgetisnull(result, 0, 0))
			remote->problem = NO_PRIVILEGE;
		else
		{
			remote->last_value = syncpool_result_int(result, 0, 0);
			remote->is_called = syncpool_result_bool(result, 0, 1);
		}
	}
	(void) syncpool_conn_finish(conn, NULL);
	return done;
}

static void
read_values(SyncpoolConn *conn, List *remotes)
{
	List *wanted = NIL;
	ListCell *cell;

	foreach(cell, remotes)
	{
		Remote *remote = lfirst(cell);

		if (!remote->may_use)
			remote->problem = NO_PRIVILEGE;
		else if (remote->paired)
			wanted = lappend(wanted, remote);
	}
	for (int next = 0; next < list_length(wanted);)
		next += read_some(conn, wanted, next);
}

/* Returns why the sequence cannot be set, or NULL once it is. */
static const char *
set_sequence(const Local *local)
{
	const Remote *remote = local->remote;
	FormData_pg_sequence bounds;
	HeapTuple tuple;

	if (remote == NULL)
		return "The publisher has no such sequence.";
	if (remote->problem)
		return remote->problem;

	tuple = SearchSysCache1(SEQRELID, ObjectIdGetDatum(local->relid));
	if (!HeapTupleIsValid(tuple))
		return "It was dropped.";
	memcpy(&bounds, GETSTRUCT(tuple), offsetof(FormData_pg_sequence, seqcache));
	ReleaseSysCache(tuple);

	if (pg_class_aclcheck(local->relid, GetUserId(), ACL_UPDATE) != ACLCHECK_OK)
		return "You do not have the UPDATE privilege on it.";
	if (remote->last_value < bounds.seqmin || remote->last_value > bounds.seqmax)
		return psprintf("The publisher's value, %lld, is outside its bounds (%lld to %lld).",
						(long long) remote->last_value, (long long) bounds.seqmin,
						(long long) bounds.seqmax);

	(void) DirectFunctionCall3(setval3_oid, ObjectIdGetDatum(local->relid),
							   Int64GetDatum(remote->last_value), BoolGetDatum(remote->is_called));
	return NULL;
}

static bool
owner_is_subscribed(const Remote *remote, Oid subid)
{
	Oid schema = get_namespace_oid(remote->table_schema, true);
	Oid relid = OidIsValid(schema) ? get_relname_relid(remote->table_name, schema) : InvalidOid;
	XLogRecPtr lsn;
	ListCell *cell;

	if (!OidIsValid(relid))
		return false;
	foreach(cell, find_all_inheritors(relid, NoLock, NULL))
	{
		if (GetSubscriptionRelState(subid, lfirst_oid(cell), &lsn) != SUBREL_STATE_UNKNOWN)
			return true;
	}
	return false;
}

/* An application that is switched over would miss these. */
static void
report_unpaired(List *remotes, Oid subid)
{
	ListCell *cell;

	foreach(cell, remotes)
	{
		Remote *remote = lfirst(cell);

		if (!remote->paired &&
			(remote->free_standing || (remote->column && owner_is_subscribed(remote, subid))))
			ereport(WARNING, errcode(ERRCODE_UNDEFINED_OBJECT),
					errmsg("sequence %s on the publisher has no counterpart here", remote->name));
	}
}

Datum
syncpool_sync_sequences(PG_FUNCTION_ARGS)
{
	Subscription *sub = syncpool_arg_owned_subscription(fcinfo);
	ReturnSetInfo *set = (ReturnSetInfo *) fcinfo->resultinfo;
	SyncpoolConn *conn;
	List *locals;
	List *remotes;
	ListCell *cell;

	PreventCommandIfReadOnly("syncpool.sync_sequences()");
	InitMaterializedSRF(fcinfo, 0);

	locals = local_sequences(sub->oid);
	conn = syncpool_conn_open(syncpool_address_of(sub), "syncpool sequences", false);
	conn->patient = true;
	remotes = remote_sequences(conn);
	pair_sequences(locals, remotes);

	/* setval() cannot be rolled back, so first do all that may fail. */
	read_values(conn, remotes);
	syncpool_conn_close(conn);

	foreach(cell, locals)
	{
		Local *local = lfirst(cell);
		const char *problem = set_sequence(local);
		Datum values[] = {ObjectIdGetDatum(local->relid),
						  Int64GetDatum(problem ? 0 : local->remote->last_value)};
		bool nulls[] = {false, problem != NULL};

		if (problem)
			ereport(WARNING, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("could not set sequence %s", local->name),
					errdetail_internal("%s", problem));
		tuplestore_putvalues(set->setResult, set->setDesc, values, nulls);
	}
	report_unpaired(remotes, sub->oid);
	return (Datum) 0;
}
