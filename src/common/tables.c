/*
 * tables.c
 *	  The tables whose rows have to move, and whether a stream can carry them.
 */
#ifdef FRONTEND
#include "postgres_fe.h"
#else
#include "postgres.h"
#endif

#include "common/tables.h"

static void
set_obstacle(SyncpoolTable *table, SyncpoolObstacle kind, char *clause)
{
	table->obstacle_kind = kind;
	table->obstacle = clause;
}

/* The pool finds a row by the bytes of all that is sent, if that is the whole row. */
static void
find_obstacle(SyncpoolTable *table, const SyncpoolResult *result, int row, bool to_pool)
{
	bool whole_row = table->lacks_identity || table->identity_now == 'f';

	if (syncpool_get_bool(result, row, "unlogged"))
		set_obstacle(table, SYNCPOOL_UNLOGGED, "it is unlogged");
	else if (syncpool_get_or_null(result, row, "condition"))
		set_obstacle(table, SYNCPOOL_OF_EXTENSION, "it belongs to an extension");
	else if (syncpool_get_bool(result, row, "generated_in_key") && !(to_pool && whole_row))
		set_obstacle(table, SYNCPOOL_GENERATED_KEY, "its key has a generated column");
	else if (table->generated_column && whole_row && result->db->version >= 180000)
		set_obstacle(table, SYNCPOOL_GENERATED_ROW,
					 "it has a generated column, and whole rows as its replica identity");
	else if (table->incomparable_type && !to_pool)
		set_obstacle(table, SYNCPOOL_INCOMPARABLE,
					 psprintf("it has no key, and type %s has no equality",
							  table->incomparable_type));
}

static int
compare_names(const void *a, const void *b)
{
	return strcmp(((const SyncpoolTable *) a)->name, ((const SyncpoolTable *) b)->name);
}

SyncpoolTables *
syncpool_tables_read(SyncpoolDb *db, bool to_pool)
{
	SyncpoolResult *result = syncpool_query(db, "tables", NULL);
	SyncpoolTables *tables = palloc(sizeof(SyncpoolTables));

	*tables = (SyncpoolTables){result->count, palloc((result->count + 1) * sizeof(SyncpoolTable))};
	for (int row = 0; row < result->count; row++)
	{
		char *condition = syncpool_get_or_null(result, row, "condition");
		char identity = syncpool_get(result, row, "relreplident")[0];

		tables->items[row] = (SyncpoolTable){
			.oid = (Oid) syncpool_get_int(result, row, "oid"),
			.name = syncpool_get(result, row, "name"),
			.label = syncpool_get(result, row, "label"),
			.nspname = syncpool_get(result, row, "nspname"),
			.relname = syncpool_get(result, row, "relname"),
			.condition = condition ? condition : "",
			.published = syncpool_get_bool(result, row, "published"),
			.identity_now = identity,
			.lacks_identity = identity != 'f' && !syncpool_get_bool(result, row, "key_is_identity"),
			.generated_column = syncpool_get_or_null(result, row, "generated_column"),
			.incomparable_column = syncpool_get_or_null(result, row, "incomparable_column"),
			.incomparable_type = syncpool_get_or_null(result, row, "incomparable_type")};
		find_obstacle(&tables->items[row], result, row, to_pool);
	}
	qsort(tables->items, tables->count, sizeof(SyncpoolTable), compare_names);
	return tables;
}

SyncpoolTable *
syncpool_tables_find(const SyncpoolTables *tables, const char *name)
{
	return bsearch(&(SyncpoolTable){.name = unconstify(char *, name)}, tables->items, tables->count,
				   sizeof(SyncpoolTable), compare_names);
}
