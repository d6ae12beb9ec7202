/*
 * load.c
 *	  Moving the rows of one COPY from the publisher into a local table or its stage.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/pg_type.h"
#include "commands/copy.h"
#include "commands/trigger.h"
#include "mb/pg_wchar.h"
#include "nodes/makefuncs.h"
#include "parser/parse_relation.h"
#include "replication/logicalrelation.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "base/stop_point.h"
#include "load/insert.h"
#include "load/load.h"
#include "load/reader.h"
#include "load/rows.h"
#include "publisher/quote.h"
#include "publisher/setup.h"
#include "session/session.h"
#include "target/table.h"

/*
 * A copy that needs core's relation map uses this entry, so that the map does
 * not grow with each table and be searched at each invalidation.
 */
#define COPY_MAP_ID InvalidOid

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
		return syncpool_conn_has(syncpool_session.conn, SYNCPOOL_INFINITE_INTERVALS) ==
			   SYNCPOOL_HAS_INFINITE_INTERVALS;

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

	if (syncpool_sub_copies_binary(MySubscription) &&
		syncpool_conn_has(syncpool_session.conn, SYNCPOOL_BINARY_COPY))
		return true;

	rel = table_open(relid, NoLock);
	binary = source->natts > 0 && all_columns_can_receive(rel);
	for (int i = 0; binary && i < source->natts; i++)
	{
		int attnum = attnameAttNum(rel, source->attnames[i], false);
		Oid type = attnum > 0 ? getBaseType(attnumTypeId(rel, attnum)) : InvalidOid;

		/* A domain travels as its base type, and an enum as its label. */
		binary = source->attbases[i] == ANYENUMOID ?
					 type_is_enum(type) :
					 type == source->attbases[i] && binary_is_safe(type);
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
	char *select;

	initStringInfo(&columns);
	for (int i = 0; i < source->natts; i++)
		appendStringInfo(&columns, "%s%s", i > 0 ? ", " : "",
						 syncpool_quote_name(source->attnames[i]));

	if (from == NULL && syncpool_source_is_plain(source))
		return psprintf("COPY %s (%s) TO STDOUT%s",
						syncpool_quote_qualified(source->nspname, source->relname), columns.data,
						format);

	if (condition && source->filter)
		condition = psprintf("%s AND (%s)", condition, source->filter);
	else if (source->filter)
		condition = source->filter;
	select = psprintf("SELECT %s FROM %s%s%s", columns.data,
					  from ? from : syncpool_source_from(source), condition ? " WHERE " : "",
					  condition ? condition : "");

	/* The table's owner may have code in this query, which could change how values are written. */
	if (source->row_security || source->unsafe_to_plan)
	{
		select = syncpool_pin_settings(select);
		if (!binary)
			format = psprintf(" WITH (ENCODING '%s')", GetDatabaseEncodingName());
	}
	return psprintf("COPY (%s) TO STDOUT%s", select, format);
}

/* Has core match the columns, for its errors on those that are missing or generated. */
static void
match_as_core(const SyncpoolSource *source)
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

	logicalrep_relmap_update(&remote);
	logicalrep_rel_close(logicalrep_rel_open(COPY_MAP_ID, AccessShareLock), AccessShareLock);
}

static List *
match_columns(const SyncpoolSource *source, Relation rel)
{
	bool matches = rel->rd_rel->relkind == RELKIND_RELATION;
	List *names = NIL;

	for (int i = 0; i < source->natts; i++)
	{
		int attnum = attnameAttNum(rel, source->attnames[i], false);

		matches &= attnum > 0 && !TupleDescAttr(RelationGetDescr(rel), attnum - 1)->attgenerated;
		names = lappend(names, makeString(source->attnames[i]));
	}

	/* Of two entries in core's map for one table, DDL invalidates only one. */
	if (!matches || !SYNCPOOL_GUARD("unmapped-copy"))
		match_as_core(source);
	return names;
}

static void
copy_rows(SyncpoolLoad *load, Relation rel)
{
	List *columns = match_columns(&load->source, rel);
	ParseState *parse = make_parsestate(NULL);
	List *options = NIL;
	bool by_server = !load->stage && !(load->direct && syncpool_insert_suits(rel));
	CopyFromState copy;

	syncpool_reader_begin(load, !by_server && load->direct && load->binary);
	if (load->binary)
		options = list_make1(makeDefElem("format", (Node *) makeString("binary"), -1));

	(void) addRangeTableEntryForRelation(parse, rel, RowExclusiveLock, NULL, false, false);
	copy = BeginCopyFrom(parse, rel, NULL, NULL, false, syncpool_reader_fill, columns, options);
	if (by_server)
		load->rows = (int64) CopyFrom(copy);
	else if (load->stage)
		load->rows = syncpool_rows_stage(load, copy, rel);
	else
		load->rows = syncpool_rows_insert(load, copy, rel);
	load->writer = GetCurrentTransactionIdIfAny();
	EndCopyFrom(copy);

	if (!load->finished)
		ereport(ERROR, errcode(ERRCODE_PROTOCOL_VIOLATION),
				errmsg("the copy of table \"%s.%s\" ended before its data did",
					   load->source.nspname, load->source.relname));
}

/* Returns false, having done nothing, if the subscription's owner is to write. */
static bool
become_table_owner(Oid relid, UserContext *user)
{
	Relation rel;

	if (syncpool_sub_run_as_owner(MySubscription))
		return false;
	rel = table_open(relid, NoLock);
	SwitchToUntrustedUser(rel->rd_rel->relowner, user);
	table_close(rel, NoLock);
	return true;
}

void
syncpool_load_check_access(Oid relid)
{
	UserContext user;
	bool switched = become_table_owner(relid, &user);

	syncpool_table_check_access(relid, ACL_INSERT);
	if (switched)
		RestoreUserContext(&user);
}

void
syncpool_writer_enter(SyncpoolWriter *writer, Oid relid)
{
	syncpool_scope_enter(&writer->scope);
	writer->as_table_owner = become_table_owner(relid, &writer->user);
	syncpool_table_check_access(relid, ACL_INSERT);
}

void
syncpool_writer_leave(SyncpoolWriter *writer)
{
	if (writer->as_table_owner)
		RestoreUserContext(&writer->user);

	/* Core fires these at its commit, which is for this table alone. */
	CommandCounterIncrement();
	AfterTriggerFireDeferred();
	syncpool_scope_leave(&writer->scope, true);
}

void
syncpool_load_run(SyncpoolLoad *load)
{
	SyncpoolWriter writer;
	Relation rel;

	syncpool_writer_enter(&writer, load->relid);
	rel = table_open(load->relid, NoLock);
	copy_rows(load, rel);
	table_close(rel, NoLock);
	syncpool_writer_leave(&writer);
}
