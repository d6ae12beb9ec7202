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

#include "catalog/namespace.h"
#include "catalog/pg_class.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_namespace.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "base/system.h"
#include "compat.h"
#include "control/sequences.h"
#include "publisher/db.h"
#include "publisher/inventory.h"
#include "publisher/quote.h"

#define UNREADABLE \
	"On the publisher it was dropped, or the subscription's role lacks the SELECT privilege on it."
#define NOT_PUBLISHED \
	"No published table uses such a sequence, and only a superuser may read others."

/* Each is locked on the publisher until its transaction ends. */
#define SEQUENCES_PER_TRANSACTION 250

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
	List *counterparts; /* the SyncpoolSequences that it is paired with */
} Listed;

typedef struct Reader
{
	SyncpoolConn *conn;
	SyncpoolSequenceVisitor visit;
	void *arg;
	List *wanted; /* the publisher's that have a counterpart */
} Reader;

/* Three quoted names and two dots. */
#define KEY_SIZE (3 * (2 * NAMEDATALEN + 3))

typedef struct Entry
{
	char key[KEY_SIZE];
	Listed *remote;
} Entry;

/* Makes a List of Listed from the rows of check/sequences.sql. */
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
						   .goes_with_tables = syncpool_get_bool(result, row, "goes_with_tables")};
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
											"{}", NULL));
	List *wanted = NIL;

	foreach_ptr(Listed, local, locals)
	{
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

	foreach_ptr(const SyncpoolRemoteTable, table, inventory ? inventory->tables : NIL)
	{
		if (table->listings)
			tables = lappend_oid(tables, table->oid);
	}
	return read_list(syncpool_query(syncpool_publisher_db(conn), "check/sequences", "subid", "0",
									"tables", syncpool_oid_array(tables), "publications",
									syncpool_text_array(inventory ? sub->publications : NIL),
									NULL));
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

	foreach_ptr(Listed, remote, remotes)
	{
		add_entry(entries, remote->name, remote);
		if (remote->column)
			add_entry(entries, remote->column, remote);
	}
	foreach_ptr(const Listed, local, locals)
	{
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
	foreach_ptr(SyncpoolSequence, sequence, remote->counterparts)
		sequence->problem = problem;
}

/* From a row of sequences.sql. */
static void
give_value(const Reader *reader, const Listed *remote, const SyncpoolResult *result, int row)
{
	if (!syncpool_get_or_null(result, row, "last_value"))
	{
		give_problem(remote, UNREADABLE);
		return;
	}
	foreach_ptr(SyncpoolSequence, sequence, remote->counterparts)
	{
		CHECK_FOR_INTERRUPTS();
		sequence->remote.last_value = syncpool_get_int(result, row, "last_value");
		sequence->remote.is_called = syncpool_get_bool(result, row, "is_called");
		reader->visit(sequence, reader->arg);
	}
}

/*
 * Reads those from first up to end, so many in each transaction, and all in one
 * round trip.  Returns where it has to go on: the publisher stops at an error.
 * A transaction that fails is done again one by one, to blame the right sequence.
 */
static int
read_some(const Reader *reader, int first, int end, int each)
{
	SyncpoolConn *conn = reader->conn;
	SyncpoolDb *db = syncpool_publisher_db(conn);
	PGresult *reply = NULL;
	StringInfoData sql;

	initStringInfo(&sql);
	for (int batch = first; batch < end; batch += each)
	{
		List *oids = NIL;

		for (int i = batch; i < Min(batch + each, end); i++)
			oids = lappend_oid(oids, ((Listed *) list_nth(reader->wanted, i))->oid);
		appendStringInfo(&sql, "BEGIN; %s; COMMIT;",
						 syncpool_sql(db, "sequences", "oids", syncpool_oid_array(oids), NULL));
	}
	syncpool_conn_send(conn, sql.data);

	for (; first < end && !syncpool_result_failed(reply = syncpool_conn_next(conn, "* iIB"));
		 first += each)
	{
		SyncpoolResult *result = syncpool_result_from(db, reply);

		for (int i = first; i < Min(first + each, end); i++)
			give_value(reader, list_nth(reader->wanted, i), result, i - first);
	}
	(void) syncpool_conn_finish(conn, NULL);
	if (first >= end)
		return end;

	syncpool_conn_command(conn, "ROLLBACK");
	end = Min(first + each, end);
	if (each == 1)
		give_problem(list_nth(reader->wanted, first),
					 psprintf("The publisher's could not be read: %s.",
							  syncpool_result_message(reply)));
	while (each > 1 && first < end)
		first = read_some(reader, first, end, 1);
	return end;
}

/* Gives each paired sequence a value or a problem. */
static void
read_values(Reader *reader, List *remotes)
{
	foreach_ptr(Listed, remote, remotes)
	{
		if (remote->counterparts)
			reader->wanted = lappend(reader->wanted, remote);
	}
	for (int next = 0; next < list_length(reader->wanted);)
		next = read_some(reader, next, list_length(reader->wanted), SEQUENCES_PER_TRANSACTION);
}

static bool
owner_is_subscribed(const Listed *remote, Oid subid)
{
	Oid schema = get_namespace_oid(remote->table_schema, true);
	Oid relid = OidIsValid(schema) ? get_relname_relid(remote->table_name, schema) : InvalidOid;

	if (!OidIsValid(relid))
		return false;
	foreach_oid(member, find_all_inheritors(relid, NoLock, NULL))
	{
		if (syncpool_is_subscribed(subid, member))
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

	sequences.paired = pair_sequences(locals, remotes, only_published);
	read_values(&reader, remotes);

	foreach_ptr(const Listed, remote, remotes)
	{
		if (!remote->counterparts && (remote->goes_with_tables || !only_published) &&
			(is_wanted_anyway(remote, all) ||
			 (remote->column && owner_is_subscribed(remote, sub->oid))))
			sequences.unpaired = lappend(sequences.unpaired, remote->name);
	}
	return sequences;
}
