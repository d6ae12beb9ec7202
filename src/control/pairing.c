/*
 * pairing.c
 *	  Finds each local sequence's counterpart on the publisher, and its value.
 *
 * A sequence goes with a table if the table owns it or draws on it.  One that a
 * column owns is paired with that column's on the publisher, as the names need
 * not agree; any other, by its name.
 *
 * Whoever may name a local sequence could so read any on the publisher.  Only
 * a superuser therefore gets those that do not go with what is published.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/namespace.h"
#include "catalog/pg_class.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_namespace.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "compat.h"
#include "control/sequences.h"
#include "publisher/db.h"
#include "publisher/inventory.h"
#include "publisher/quote.h"

#define NO_PRIVILEGE \
	"The subscription's role on the publisher does not have the SELECT privilege on it."
#define NOT_PUBLISHED \
	"No published table uses such a sequence, and only a superuser may read others."

/* Each is locked on the publisher until its transaction ends. */
#define SEQUENCES_PER_TRANSACTION 250

/* What follows a statement that fails has to be sent again. */
#define STATEMENTS_PER_MESSAGE (8 * SEQUENCES_PER_TRANSACTION)

/* A sequence on either server. */
typedef struct Listed
{
	Oid oid;
	char *name;	  /* quoted and qualified */
	char *column; /* that owns it, likewise; or NULL */
	const char *table_schema;
	const char *table_name;
	bool of_unlogged_table;
	bool of_extension;
	bool goes_with_tables; /* the subscribed or the published ones */

	/* On the publisher only. */
	bool may_select;
	bool may_use;
	bool has_value;
	List *counterparts; /* the SyncpoolSequences that it is paired with */
} Listed;

typedef struct Reader
{
	SyncpoolConn *conn;
	SyncpoolSequenceVisitor visit;
	void *arg;
} Reader;

/* Three quoted names and two dots. */
#define KEY_SIZE (3 * (2 * NAMEDATALEN + 3))

typedef struct Entry
{
	char key[KEY_SIZE];
	Listed *remote;
} Entry;

static List *
read_list(const SyncpoolResult *result)
{
	List *list = NIL;

	for (int row = 0; row < result->count; row++)
	{
		Listed *listed = palloc(sizeof(Listed));
		const char *attname = syncpool_get_or_null(result, row, "attname");

		*listed = (Listed){.oid = (Oid) syncpool_get_int(result, row, "oid"),
						   .name = syncpool_quote_qualified(syncpool_get(result, row, "nspname"),
															syncpool_get(result, row, "relname")),
						   .of_unlogged_table = syncpool_get_bool(result, row, "of_unlogged_table"),
						   .of_extension = syncpool_get_bool(result, row, "of_extension"),
						   .goes_with_tables = syncpool_get_bool(result, row, "goes_with_tables"),
						   .may_select = syncpool_get_bool(result, row, "may_select"),
						   .may_use = syncpool_get_bool(result, row, "may_use")};
		if (attname)
		{
			listed->table_schema = syncpool_get(result, row, "table_schema");
			listed->table_name = syncpool_get(result, row, "table_name");
			listed->column =
				psprintf("%s.%s",
						 syncpool_quote_qualified(listed->table_schema, listed->table_name),
						 syncpool_quote_name(attname));
		}
		list = lappend(list, listed);
	}
	return list;
}

/* Is it to be set even though no subscribed table uses it? */
static bool
is_wanted_anyway(const Listed *listed, bool all)
{
	return !listed->of_extension && (all || !listed->column || listed->of_unlogged_table);
}

static List *
local_sequences(Oid subid, bool all)
{
	List *locals = read_list(syncpool_query(syncpool_local_db(), "check/sequences", "subid",
											psprintf("%u", subid), "tables", "{}", "publications",
											"[]", NULL));
	List *wanted = NIL;
	ListCell *cell;

	foreach(cell, locals)
	{
		Listed *local = lfirst(cell);

		if (local->goes_with_tables || is_wanted_anyway(local, all))
			wanted = lappend(wanted, local);
	}
	return wanted;
}

/* Which of them go with what is published is found out only if that matters. */
static List *
remote_sequences(SyncpoolConn *conn, const Subscription *sub, bool only_published)
{
	const SyncpoolInventory *inventory = only_published ?
											 syncpool_inventory_take(conn, sub->publications) :
											 NULL;
	List *tables = NIL;
	ListCell *cell;

	foreach(cell, inventory ? inventory->tables : NIL)
	{
		const SyncpoolRemoteTable *table = lfirst(cell);

		if (table->listings)
			tables = lappend_oid(tables, table->oid);
	}
	return read_list(syncpool_query(syncpool_publisher_db(conn), "check/sequences", "subid", "0",
									"tables", syncpool_oid_array(tables), "publications",
									inventory ? inventory->publications : "[]", NULL));
}

/*
 * Is it a superuser who chose the sequence's name, and so its counterpart?  The
 * owner of a schema could rename that.
 */
static bool
is_named_by_superuser(Oid relid)
{
	Oid owner = GetSysCacheOid1(RELOID, Anum_pg_class_relowner, ObjectIdGetDatum(relid));
	Oid schema_owner = GetSysCacheOid1(NAMESPACEOID, Anum_pg_namespace_nspowner,
									   ObjectIdGetDatum(get_rel_namespace(relid)));

	return OidIsValid(owner) && superuser_arg(owner) &&
		   !has_privs_of_role(GetUserId(), schema_owner);
}

static void
add_entry(HTAB *entries, const char *key, Listed *remote)
{
	bool found;
	Entry *entry = hash_search(entries, key, HASH_ENTER, &found);

	/* A column can own several sequences; their names then have to tell. */
	entry->remote = found ? NULL : remote;
}

static Listed *
find_entry(HTAB *entries, const char *key)
{
	Entry *entry = key ? hash_search(entries, key, HASH_FIND, NULL) : NULL;

	return entry ? entry->remote : NULL;
}

/* Returns a SyncpoolSequence for each of the local ones. */
static List *
pair_sequences(List *locals, List *remotes, bool only_published)
{
	HASHCTL control = {.keysize = KEY_SIZE,
					   .entrysize = sizeof(Entry),
					   .hcxt = CurrentMemoryContext};
	HTAB *entries = hash_create("syncpool sequences", 256, &control,
								HASH_ELEM | HASH_STRINGS | HASH_CONTEXT);
	List *sequences = NIL;
	ListCell *cell;

	foreach(cell, remotes)
	{
		Listed *remote = lfirst(cell);

		add_entry(entries, remote->name, remote);
		if (remote->column)
			add_entry(entries, remote->column, remote);
	}
	foreach(cell, locals)
	{
		const Listed *local = lfirst(cell);
		Listed *remote = find_entry(entries, local->column);
		SyncpoolSequence *sequence = palloc0(sizeof(SyncpoolSequence));

		if (remote == NULL)
			remote = find_entry(entries, local->name);
		if (remote && only_published && !remote->goes_with_tables &&
			(remote->column || !is_named_by_superuser(local->oid)))
			remote = NULL;

		sequence->relid = local->oid;
		sequence->name = local->name;
		sequence->has_counterpart = remote != NULL;
		if (remote)
			remote->counterparts = lappend(remote->counterparts, sequence);
		else
			sequence->problem = only_published ? NOT_PUBLISHED :
												 "The publisher has no such sequence.";
		sequences = lappend(sequences, sequence);
	}
	return sequences;
}

static void
give_problem(const Listed *remote, const char *problem)
{
	ListCell *cell;

	foreach(cell, remote->counterparts)
		((SyncpoolSequence *) lfirst(cell))->problem = problem;
}

/* From a row with last_value and is_called. */
static void
give_value(const Reader *reader, Listed *remote, const PGresult *result, int row)
{
	ListCell *cell;

	remote->has_value = true;
	foreach(cell, remote->counterparts)
	{
		SyncpoolSequence *sequence = lfirst(cell);

		CHECK_FOR_INTERRUPTS();
		sequence->remote.last_value = syncpool_result_int(result, row, 0);
		sequence->remote.is_called = syncpool_result_bool(result, row, 1);
		reader->visit(sequence, reader->arg);
	}
}

/* A failure leaves its transaction open. */
static void
end_message(SyncpoolConn *conn)
{
	(void) syncpool_conn_finish(conn, NULL);
	if (PQtransactionStatus(conn->pg) != PQTRANS_IDLE)
		syncpool_conn_command(conn, "ROLLBACK");
}

/*
 * Reads many with one statement.  This leaves some without a value: before 18
 * those that have not been called, and all from one that fails on.
 */
static void
read_by_function(const Reader *reader, List *remotes)
{
	SyncpoolConn *conn = reader->conn;
	int count = list_length(remotes);
	StringInfoData sql;

	if (count == 0)
		return;

	initStringInfo(&sql);
	for (int first = 0; first < count; first += SEQUENCES_PER_TRANSACTION)
	{
		appendStringInfoString(&sql, "BEGIN; SELECT v.* FROM unnest('{");
		for (int i = first; i < Min(first + SEQUENCES_PER_TRANSACTION, count); i++)
			appendStringInfo(&sql, i > first ? ",%u" : "%u",
							 ((Listed *) list_nth(remotes, i))->oid);
		appendStringInfo(&sql,
						 "}'::oid[]) WITH ORDINALITY s(oid, i), LATERAL %s v ORDER BY i; COMMIT;",
						 syncpool_conn_has(conn, SYNCPOOL_SEQUENCE_DATA) ?
							 "(SELECT coalesce(last_value, pg_sequence_last_value(oid)),"
							 " coalesce(is_called, true) FROM pg_get_sequence_data(oid))" :
							 "(SELECT pg_sequence_last_value(oid), true)");
	}

	syncpool_conn_send(conn, sql.data);
	for (int first = 0; first < count; first += SEQUENCES_PER_TRANSACTION)
	{
		PGresult *result = syncpool_conn_next(conn, "* Ib");

		if (syncpool_result_failed(result))
			break;
		if (PQntuples(result) != Min(count - first, SEQUENCES_PER_TRANSACTION))
			ereport(ERROR, errcode(ERRCODE_PROTOCOL_VIOLATION),
					errmsg("the publisher sent the values of the wrong number of sequences"));
		for (int row = 0; row < PQntuples(result); row++)
		{
			if (!PQgetisnull(result, row, 0))
				give_value(reader, list_nth(remotes, first + row), result, row);
		}
	}
	end_message(conn);
}

/* Returns how many it has dealt with: the publisher stops at an error. */
static int
read_by_statement(const Reader *reader, List *remotes, int first)
{
	int count = Min(list_length(remotes) - first, STATEMENTS_PER_MESSAGE);
	int done = 0;
	bool failed = false;
	StringInfoData sql;

	initStringInfo(&sql);
	for (int i = 0; i < count; i++)
	{
		const Listed *remote = list_nth(remotes, first + i);

		if (i % SEQUENCES_PER_TRANSACTION == 0)
			appendStringInfoString(&sql, i > 0 ? "COMMIT; BEGIN;" : "BEGIN;");

		/* USAGE alone shows the value of a sequence that has been called. */
		if (remote->may_select)
			appendStringInfo(&sql, "SELECT last_value, is_called FROM %s;", remote->name);
		else
			appendStringInfo(&sql, "SELECT pg_sequence_last_value(%u), true;", remote->oid);
	}
	appendStringInfoString(&sql, "COMMIT");

	syncpool_conn_send(reader->conn, sql.data);
	while (done < count && !failed)
	{
		Listed *remote = list_nth(remotes, first + done++);
		PGresult *result = syncpool_conn_next(reader->conn, "1 Ib");

		failed = syncpool_result_failed(result);
		if (failed)
			give_problem(remote, psprintf("The publisher's could not be read: %s.",
										  syncpool_result_message(result)));
		else if (PQgetisnull(result, 0, 0))
			give_problem(remote, NO_PRIVILEGE);
		else
			give_value(reader, remote, result, 0);
	}
	end_message(reader->conn);
	return done;
}

/* Gives each paired sequence a value or a problem. */
static void
read_values(const Reader *reader, List *remotes)
{
	List *wanted = NIL;
	List *left = NIL;
	ListCell *cell;

	foreach(cell, remotes)
	{
		Listed *remote = lfirst(cell);

		if (!remote->may_use)
			give_problem(remote, NO_PRIVILEGE);
		else if (remote->counterparts)
			wanted = lappend(wanted, remote);
	}
	read_by_function(reader, wanted);

	foreach(cell, wanted)
	{
		if (!((Listed *) lfirst(cell))->has_value)
			left = lappend(left, lfirst(cell));
	}
	for (int next = 0; next < list_length(left);)
		next += read_by_statement(reader, left, next);
}

static bool
owner_is_subscribed(const Listed *remote, Oid subid)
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

SyncpoolSequences
syncpool_sequences_fetch(SyncpoolConn *conn, const Subscription *sub, bool all,
						 SyncpoolSequenceVisitor visit, void *arg)
{
	Reader reader = {conn, visit, arg};
	bool only_published = !superuser();
	SyncpoolSequences sequences = {0};
	List *locals = local_sequences(sub->oid, all);
	List *remotes = remote_sequences(conn, sub, only_published);
	ListCell *cell;

	sequences.paired = pair_sequences(locals, remotes, only_published);
	read_values(&reader, remotes);

	foreach(cell, remotes)
	{
		const Listed *remote = lfirst(cell);

		if (!remote->counterparts && (remote->goes_with_tables || !only_published) &&
			(is_wanted_anyway(remote, all) ||
			 (remote->column && owner_is_subscribed(remote, sub->oid))))
			sequences.unpaired = lappend(sequences.unpaired, remote->name);
	}
	return sequences;
}
