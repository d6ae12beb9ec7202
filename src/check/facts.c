/*
 * facts.c
 *	  What the publisher's definitions guarantee about the rows of its tables.
 */
#include "postgres.h"

#include "access/transam.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "check/facts.h"
#include "check/local.h"
#include "common/tokens.h"
#include "compat.h"

/* Domains over domains, at most; the publisher could describe a circle. */
#define MAX_TYPE_DEPTH 100

/* Given a condition for the constraints that count. */
#define TYPES_SQL \
	"SELECT oid, CASE WHEN typtype = 'b' THEN typelem ELSE typbasetype END, typtypmod," \
	" typtype = 'b', CASE WHEN typtype = 'e' THEN" \
	"  (SELECT string_agg(quote_literal(enumlabel), ' ' ORDER BY enumlabel) FROM pg_enum" \
	"   WHERE enumtypid = t.oid) WHEN typtype = 'd' THEN concat_ws(' '," \
	"  (SELECT string_agg(pg_get_expr(conbin, 0), ' ' ORDER BY conname) FROM pg_constraint" \
	"   WHERE contypid = t.oid AND contype = 'c' AND %s), CASE WHEN typnotnull THEN 'NOT NULL' END) END" \
	" FROM pg_type t WHERE typtype IN ('d', 'e')" \
	" OR oid IN (SELECT typarray FROM pg_type WHERE typtype IN ('d', 'e'))"

/* Given an array of the tables, and a condition that a NOT NULL constraint is valid. */
#define TABLES_SQL \
	"SELECT t.oid, f.* FROM unnest('{%s}'::oid[]) t(oid), LATERAL" \
	" (SELECT 'a'::\"char\", attname, atttypid, atttypmod, format_type(atttypid, atttypmod)," \
	"   attnotnull AND %s FROM pg_attribute" \
	"  WHERE attrelid = t.oid AND attnum > 0 AND NOT attisdropped" \
	"  UNION ALL SELECT 'c', conname, 0, 0, pg_get_expr(conbin, conrelid), true FROM pg_constraint" \
	"  WHERE conrelid = t.oid AND contype = 'c' AND convalidated" \
	"  UNION ALL SELECT 'k', (SELECT relname FROM pg_class WHERE oid = indexrelid), 0, 0," \
	"   CASE WHEN indexprs IS NULL AND indpred IS NULL AND NOT indisexclusion THEN" \
	"    (SELECT string_agg(quote_ident(attname), ' ') FROM pg_attribute" \
	"     WHERE attrelid = t.oid AND attnum = ANY (indkey[0 : indnkeyatts - 1])) END, indimmediate" \
	"  FROM pg_index WHERE indrelid = t.oid AND indisvalid AND (indisunique OR indisexclusion)" \
	"  OFFSET 0) f"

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
create_index(Size entrysize)
{
	HASHCTL control = {.keysize = sizeof(Oid),
					   .entrysize = entrysize,
					   .hcxt = CurrentMemoryContext};

	return hash_create("syncpool facts", 64, &control, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
}

static HTAB *
index_types(SyncpoolRows rows)
{
	HTAB *types = create_index(sizeof(Type));

	for (int row = 0; row < rows.count; row++)
	{
		Oid oid = atooid(syncpool_rows_value(&rows, row, 0));
		Type *type = hash_search(types, &oid, HASH_ENTER, NULL);

		type->inner = atooid(syncpool_rows_value(&rows, row, 1));
		type->typmod = pg_strtoint32(syncpool_rows_value(&rows, row, 2));
		type->is_array = syncpool_rows_value(&rows, row, 3)[0] == 't';
		type->rules = syncpool_rows_value(&rows, row, 4);
	}
	return types;
}

SyncpoolFacts *
syncpool_facts_begin(SyncpoolConn *conn)
{
	SyncpoolFacts *facts = palloc(sizeof(SyncpoolFacts));

	facts->version = conn->version;
	facts->tables = create_index(sizeof(SyncpoolTableFacts));
	facts->remote_types = index_types(syncpool_rows_of_result(
		syncpool_conn_query(conn, psprintf(TYPES_SQL, "convalidated"), "* iiibT")));
	facts->local_types = index_types(syncpool_rows_of_query(psprintf(TYPES_SQL, "true")));
	return facts;
}

static void
add_fact(SyncpoolTableFacts *table, const PGresult *result, int row)
{
	char kind = PQgetvalue(result, row, 1)[0];
	char *name = PQgetvalue(result, row, 2);
	char *text = PQgetvalue(result, row, 5);

	if (kind == 'a')
	{
		SyncpoolColumnFacts *column = palloc(sizeof(SyncpoolColumnFacts));

		*column = (SyncpoolColumnFacts){name, (Oid) syncpool_result_int(result, row, 3),
										(int32) syncpool_result_int(result, row, 4), text,
										syncpool_result_bool(result, row, 6)};
		table->columns = lappend(table->columns, column);
	}
	else if (kind == 'k')
	{
		SyncpoolKeyFacts *key = palloc(sizeof(SyncpoolKeyFacts));
		SyncpoolTokens *names = syncpool_tokenize(text);

		*key = (SyncpoolKeyFacts){name, NIL, syncpool_result_bool(result, row, 6)};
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
	StringInfoData array;
	PGresult *result;
	ListCell *cell;

	initStringInfo(&array);
	foreach(cell, oids)
		appendStringInfo(&array, array.len > 0 ? ",%u" : "%u", lfirst_oid(cell));

	result = syncpool_conn_query(
		conn,
		psprintf(
			TABLES_SQL, array.data,
			conn->version < 180000 ?
				"true" :
				"NOT EXISTS (SELECT FROM pg_constraint WHERE conrelid = t.oid AND contype = 'n'"
				" AND conkey[1] = attnum AND NOT convalidated)"),
		"* icTiiTb");
	for (int row = 0; row < PQntuples(result); row++)
	{
		Oid oid = (Oid) syncpool_result_int(result, row, 0);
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
	ListCell *cell;

	foreach(cell, table ? table->columns : NIL)
	{
		if (strcmp(((const SyncpoolColumnFacts *) lfirst(cell))->name, name) == 0)
			return lfirst(cell);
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
		if (step->rules && step->rules[0] != '\0')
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
