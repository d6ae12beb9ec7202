/*
 * facts.c
 *	  What the publisher's definitions guarantee about the rows of its tables.
 */
#include "postgres.h"

#include "access/transam.h"
#include "utils/lsyscache.h"

#include "base/system.h"
#include "check/facts.h"
#include "common/tokens.h"
#include "compat.h"
#include "publisher/db.h"

/* Domains over domains, at most; the publisher could describe a circle. */
#define MAX_TYPE_DEPTH 100

/* A domain, an enum, or an array of either. */
typedef struct Type
{
	Oid oid;
	Oid inner; /* invalid for an enum */
	int32 typmod;
	bool is_array;
	char *rules;
} Type;

static HTAB *
index_types(SyncpoolDb *db, const char *all_rules)
{
	SyncpoolResult *result = syncpool_query(db, "check/types", "all_rules", all_rules, NULL);
	HTAB *types = syncpool_hash_table("syncpool facts", sizeof(Oid), sizeof(Type));

	for (int row = 0; row < result->count; row++)
	{
		Type type = {(Oid) syncpool_get_int(result, row, "oid"),
					 (Oid) syncpool_get_int(result, row, "inner_type"),
					 (int32) syncpool_get_int(result, row, "typtypmod"),
					 syncpool_get_bool(result, row, "is_array"),
					 syncpool_get(result, row, "rules")};

		*(Type *) hash_search(types, &type.oid, HASH_ENTER, NULL) = type;
	}
	return types;
}

SyncpoolFacts *
syncpool_facts_begin(SyncpoolConn *conn)
{
	SyncpoolFacts *facts = palloc(sizeof(SyncpoolFacts));

	facts->version = conn->version;
	facts->tables = syncpool_hash_table("syncpool facts", sizeof(Oid), sizeof(SyncpoolTableFacts));
	facts->remote_types = index_types(syncpool_publisher_db(conn), "false");
	facts->local_types = index_types(syncpool_local_db(), "true");
	return facts;
}

/* Adds a row of check/guarantees.sql to the facts of its table. */
static void
add_fact(SyncpoolTableFacts *table, const SyncpoolResult *result, int row)
{
	char *kind = syncpool_get(result, row, "kind");
	char *name = syncpool_get(result, row, "name");
	char *text = syncpool_get(result, row, "text");
	bool strict = syncpool_get_bool(result, row, "strict");

	if (strcmp(kind, "column") == 0)
	{
		SyncpoolColumnFacts *column = palloc(sizeof(SyncpoolColumnFacts));

		*column = (SyncpoolColumnFacts){name, (Oid) syncpool_get_int(result, row, "type"),
										(int32) syncpool_get_int(result, row, "typmod"), text,
										strict};
		table->columns = lappend(table->columns, column);
	}
	else if (strcmp(kind, "key") == 0)
	{
		SyncpoolKeyFacts *key = palloc(sizeof(SyncpoolKeyFacts));
		SyncpoolTokens *names = syncpool_tokenize(text);

		*key = (SyncpoolKeyFacts){name, NIL, strict};
		for (int i = 0; i < names->count; i++)
			key->columns = lappend(key->columns, makeString(names->items[i].text));
		table->keys = lappend(table->keys, key);
	}
	else
		table->checks = lappend(table->checks, text);
}

void
syncpool_facts_fetch(SyncpoolFacts *facts, SyncpoolConn *conn, List *oids)
{
	SyncpoolResult *result = syncpool_query(syncpool_publisher_db(conn), "check/guarantees",
											"tables", syncpool_oid_array(oids), NULL);

	for (int row = 0; row < result->count; row++)
	{
		Oid oid = (Oid) syncpool_get_int(result, row, "oid");
		bool found;
		SyncpoolTableFacts *table = hash_search(facts->tables, &oid, HASH_ENTER, &found);

		if (!found)
			*table = (SyncpoolTableFacts){.oid = oid};
		add_fact(table, result, row);
	}
}

const SyncpoolTableFacts *
syncpool_facts_of_table(const SyncpoolFacts *facts, Oid oid)
{
	return hash_search(facts->tables, &oid, HASH_FIND, NULL);
}

const SyncpoolColumnFacts *
syncpool_facts_of_column(const SyncpoolFacts *facts, Oid oid, const char *name)
{
	const SyncpoolTableFacts *table = syncpool_facts_of_table(facts, oid);

	foreach_ptr(SyncpoolColumnFacts, column, table ? table->columns : NIL)
	{
		if (strcmp(column->name, name) == 0)
			return column;
	}
	return NULL;
}

SyncpoolBaseType
syncpool_facts_base_type(const SyncpoolFacts *facts, bool remote, Oid type, int32 typmod)
{
	HTAB *types = remote ? facts->remote_types : facts->local_types;
	SyncpoolBaseType base = {type, typmod, false, ""};
	const Type *step;

	for (int depth = 0;
		 depth < MAX_TYPE_DEPTH && (step = hash_search(types, &base.type, HASH_FIND, NULL));
		 depth++)
	{
		if (step->rules[0] != '\0')
			base.rules = psprintf("%s %s", base.rules, step->rules);
		if (!OidIsValid(step->inner))
			break;
		base.type = step->inner;
		base.is_array |= step->is_array;
		if (step->typmod >= 0)
			base.typmod = step->typmod;
	}

	/* Only built-in types have the same OID on both servers. */
	if (base.type < FirstGenbkiObjectId && OidIsValid(get_element_type(base.type)))
	{
		base.type = get_element_type(base.type);
		base.is_array = true;
	}
	return base;
}
