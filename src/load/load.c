/*
 * load.c
 *	  Moving the rows of one COPY from the publisher into a local table.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/pg_type.h"
#include "commands/copy.h"
#include "commands/trigger.h"
#include "nodes/makefuncs.h"
#include "parser/parse_relation.h"
#include "replication/logicalrelation.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "base/stop_point.h"
#include "compat.h"
#include "publisher/quote.h"
#include "load/load.h"
#include "server/fill.h"
#include "target/scope.h"
#include "target/table.h"

/*
 * Every copy uses this entry of core's relation map, which would otherwise
 * grow with each table and be searched at each invalidation.
 */
#define COPY_MAP_ID InvalidOid

/* COPY's callback takes no argument. */
static struct
{
	SyncpoolLoad *load;
	char *row; /* from libpq */
	int length;
	int used;
} reader;

/*
 * Types whose binary form gives the same value as their text on any two
 * servers: it holds no OID but the built-in one of an array's elements, and
 * depends on no locale or setting.
 */
static bool
binary_is_safe(Oid type)
{
	static const Oid safe[] = {BOOLOID,		   BYTEAOID,   INT2OID,		INT4OID,   INT8OID,
							   FLOAT4OID,	   FLOAT8OID,  NUMERICOID,	TEXTOID,   BPCHAROID,
							   VARCHAROID,	   DATEOID,	   TIMEOID,		TIMETZOID, TIMESTAMPOID,
							   TIMESTAMPTZOID, UUIDOID,	   JSONOID,		JSONBOID,  INETOID,
							   CIDROID,		   MACADDROID, MACADDR8OID, BITOID,	   VARBITOID,
							   POINTOID,	   LSNOID};
	Oid element = type < FirstGenbkiObjectId ? get_element_type(type) : InvalidOid;

	if (OidIsValid(element) && get_array_type(element) == type)
		type = element;

	/* 17 gave the extreme intervals a new meaning. */
	if (type == INTERVALOID)
		return (syncpool_session.conn->version >= 170000) == SYNCPOOL_HAS_INFINITE_INTERVALS;

	for (size_t i = 0; i < lengthof(safe); i++)
	{
		if (safe[i] == type)
			return true;
	}
	return false;
}

/* A binary COPY looks up the input function even of columns that it does not fill. */
static bool
all_columns_can_receive(Relation rel)
{
	for (int i = 0; i < RelationGetNumberOfAttributes(rel); i++)
	{
		Form_pg_attribute column = TupleDescAttr(RelationGetDescr(rel), i);

		if (!column->attisdropped &&
			!OidIsValid(GetSysCacheOid1(TYPEOID, Anum_pg_type_typreceive,
										ObjectIdGetDatum(column->atttypid))))
			return false;
	}
	return true;
}

bool
syncpool_load_is_binary(Oid relid, const SyncpoolSource *source)
{
	Relation rel;
	bool binary;

	if (syncpool_sub_copies_binary(MySubscription) && syncpool_session.conn->version >= 160000)
		return true;

	rel = table_open(relid, NoLock);
	binary = source->natts > 0 && all_columns_can_receive(rel);
	for (int i = 0; binary && i < source->natts; i++)
	{
		int attnum = attnameAttNum(rel, source->attnames[i], false);

		binary = attnum > 0 && attnumTypeId(rel, attnum) == source->atttypes[i] &&
				 binary_is_safe(source->atttypes[i]);
	}
	table_close(rel, NoLock);
	return binary;
}

char *
syncpool_load_statement(const SyncpoolSource *source, bool binary, const char *from,
						const char *condition)
{
	const char *format = binary ? " WITH (FORMAT binary)" : "";
	StringInfoData columns;

	initStringInfo(&columns);
	for (int i = 0; i < source->natts; i++)
		appendStringInfo(&columns, "%s%s", i > 0 ? ", " : "",
						 syncpool_quote_name(source->attnames[i]));

	if (from == NULL && source->relkind == RELKIND_RELATION && source->natts > 0 &&
		source->filter == NULL && !source->has_generated)
		return psprintf("COPY %s (%s) TO STDOUT%s",
						syncpool_quote_qualified(source->nspname, source->relname), columns.data,
						format);

	if (condition && source->filter)
		condition = psprintf("%s AND (%s)", condition, source->filter);
	else if (source->filter)
		condition = source->filter;
	return psprintf("COPY (SELECT %s FROM %s%s%s) TO STDOUT%s", columns.data,
					from ? from : syncpool_source_from(source), condition ? " WHERE " : "",
					condition ? condition : "", format);
}

/* In core's words, and with core's SQLSTATE. */
void
syncpool_copy_refused(const SyncpoolSource *source, const PGresult *result)
{
	ereport(ERROR, errcode(ERRCODE_CONNECTION_FAILURE),
			errmsg("could not start initial contents copy for table \"%s.%s\": %s", source->nspname,
				   source->relname, pchomp(PQresultErrorMessage(result))));
}

/* Returns the result if it is a failure. */
static PGresult *
read_result(SyncpoolLoad *load, const char *shape)
{
	PGresult *result = syncpool_conn_next(syncpool_session.conn, shape);

	load->begun = true;
	load->refused = syncpool_result_failed(result);
	load->finished = load->refused || shape == NULL;
	return load->refused ? result : NULL;
}

/* Takes in the next row.  Returns 0 if none has come yet, -1 after the last. */
static int
next_row(void)
{
	int length = syncpool_conn_receive(syncpool_session.conn, &reader.row);

	reader.length = Max(length, 0);
	reader.used = 0;
	return length;
}

/* The end of the data is reported only once the publisher has said it is whole. */
static int
read_data(void *buffer, int least, int most)
{
	SyncpoolLoad *load = reader.load;
	int64 rows = 0;
	int filled = 0;

	while (filled < most && !load->finished)
	{
		int length = reader.length - reader.used;
		PGresult *failure;

		if (length == 0 && (length = next_row()) > 0)
			rows++;

		if (length > 0)
		{
			length = Min(length, most - filled);
			memcpy((char *) buffer + filled, reader.row + reader.used, length);
			reader.used += length;
			filled += length;
		}
		else if (length == 0 && filled >= least)
			break;
		else if (length == 0)
			syncpool_conn_await(syncpool_session.conn, SYNCPOOL_WAIT_COPY);
		else if ((failure = read_result(load, NULL)) != NULL)
			ereport(ERROR, errcode(ERRCODE_PROTOCOL_VIOLATION),
					errmsg("could not receive data from WAL stream: %s",
						   pchomp(PQresultErrorMessage(failure))));
		else if (load->binary)
			rows--; /* the trailer */
	}

	syncpool_member_count(load->counters, rows, filled);
	SYNCPOOL_STOP_POINT("during-copy", load->source.relname);
	return filled;
}

/* Has core match the columns, for its errors on those that are missing. */
static List *
match_columns(const SyncpoolSource *source)
{
	LogicalRepRelation remote = {
		.remoteid = COPY_MAP_ID,
		.nspname = source->nspname,
		.relname = source->relname,
		.natts = source->natts,
		.attnames = source->attnames,
		.atttyps = palloc0(source->natts * sizeof(Oid)),
		.replident = REPLICA_IDENTITY_NOTHING,
	};
	List *names = NIL;

	logicalrep_relmap_update(&remote);
	logicalrep_rel_close(logicalrep_rel_open(COPY_MAP_ID, AccessShareLock), AccessShareLock);

	for (int i = 0; i < source->natts; i++)
		names = lappend(names, makeString(source->attnames[i]));
	return names;
}

static void
copy_rows(SyncpoolLoad *load, Relation rel)
{
	List *columns = match_columns(&load->source);
	ParseState *parse = make_parsestate(NULL);
	PGresult *failure = read_result(load, SYNCPOOL_COPY_OUT);
	List *options = NIL;
	CopyFromState copy;

	if (failure)
		syncpool_copy_refused(&load->source, failure);
	if (load->binary)
		options = list_make1(makeDefElem("format", (Node *) makeString("binary"), -1));

	reader.load = load;
	reader.length = reader.used = 0;
	(void) addRangeTableEntryForRelation(parse, rel, RowExclusiveLock, NULL, false, false);
	copy = BeginCopyFrom(parse, rel, NULL, NULL, false, read_data, columns, options);
	load->rows = (int64) syncpool_copy_from(copy, rel);
	EndCopyFrom(copy);

	if (!load->finished)
		ereport(ERROR, errcode(ERRCODE_PROTOCOL_VIOLATION),
				errmsg("the copy of table \"%s.%s\" ended before its data did",
					   load->source.nspname, load->source.relname));
}

void
syncpool_load_check_access(Oid relid)
{
	Relation rel = table_open(relid, NoLock);
	bool as_table_owner = !syncpool_sub_run_as_owner(MySubscription);
	UserContext user;

	if (as_table_owner)
		SwitchToUntrustedUser(rel->rd_rel->relowner, &user);
	syncpool_table_check_access(relid, ACL_INSERT);
	if (as_table_owner)
		RestoreUserContext(&user);
	table_close(rel, NoLock);
}

void
syncpool_load_run(SyncpoolLoad *load)
{
	Relation rel = table_open(load->relid, NoLock);
	bool as_table_owner = !syncpool_sub_run_as_owner(MySubscription);
	SyncpoolScope scope;
	UserContext user;

	syncpool_load_check_access(load->relid);
	syncpool_scope_enter(&scope);
	if (as_table_owner)
		SwitchToUntrustedUser(rel->rd_rel->relowner, &user);

	copy_rows(load, rel);
	if (as_table_owner)
		RestoreUserContext(&user);
	table_close(rel, NoLock);

	/* Core fires these at its commit, which is for this table alone. */
	CommandCounterIncrement();
	AfterTriggerFireDeferred();
	syncpool_scope_leave(&scope, true);
}

void
syncpool_load_skip(SyncpoolLoad *load)
{
	if (!load->begun)
		(void) read_result(load, SYNCPOOL_COPY_OUT);

	while (!load->finished)
	{
		int length = next_row();

		if (length == 0)
			syncpool_conn_await(syncpool_session.conn, SYNCPOOL_WAIT_COPY);
		else if (length < 0)
			(void) read_result(load, NULL);
	}
}
