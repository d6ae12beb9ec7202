/*
 * schema.c
 *	  syncpool.compare_schema(): the objects whose definitions differ.
 *
 * Both servers answer the same queries at the same time, and the answers are
 * merged by kind and name.  What belongs to a relation or role that one side
 * lacks is not listed besides that relation or role.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "funcapi.h"
#include "nodes/makefuncs.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "check/local.h"
#include "check/schema.h"
#include "check/tokens.h"
#include "compat.h"

/* A row of a query for definitions. */
typedef struct Object
{
	const char *kind;
	const char *name;
	const char *key; /* the name, whichever version has quoted it */
	const char *parent;
	const char *definition;
	const char *owner;
	const char *privileges;
	const char *note;
} Object;

/* The same object on both sides; either may be NULL. */
typedef struct Pair
{
	const Object *remote;
	const Object *local;
} Pair;

typedef struct Comparison
{
	SyncpoolCheck *check;
	int version; /* the publisher's */
	const char *query;
	List *local;
	List *remote;
	List *pairs; /* by kind and key */
	List *used_publications;
	List *differences;
} Comparison;

static const char *const relation_kinds[] = {"table", "foreign table", "view", "materialized view"};

PGDLLEXPORT Datum syncpool_compare_schema(PG_FUNCTION_ARGS);
PG_FUNCTION_INFO_V1(syncpool_compare_schema);

static List *
append_objects(List *objects, SyncpoolRows rows)
{
	for (int row = 0; row < rows.count; row++)
	{
		Object *object = palloc(sizeof(Object));

		object->kind = syncpool_rows_value(&rows, row, SYNCPOOL_DEF_KIND);
		object->name = syncpool_rows_value(&rows, row, SYNCPOOL_DEF_OBJECT);
		object->parent = syncpool_rows_value(&rows, row, SYNCPOOL_DEF_PARENT);
		object->definition = syncpool_rows_value(&rows, row, SYNCPOOL_DEF_DEFINITION);
		object->owner = syncpool_rows_value(&rows, row, SYNCPOOL_DEF_OWNER);
		object->privileges = syncpool_rows_value(&rows, row, SYNCPOOL_DEF_PRIVILEGES);
		object->note = syncpool_rows_value(&rows, row, SYNCPOOL_DEF_NOTE);

		/* It was dropped while the query ran. */
		if (!object->name || !object->definition)
			continue;
		object->key = syncpool_strip_quotes(object->name);
		objects = lappend(objects, object);
	}
	return objects;
}

static void
query_locally(void *arg)
{
	Comparison *comparison = arg;

	comparison->local = append_objects(comparison->local,
									   syncpool_rows_of_query(comparison->query));
}

/* Those that a subscription of this database reads: they are the migration's own. */
static void
list_used_publications(void *arg)
{
	Comparison *comparison = arg;
	SyncpoolRows rows = syncpool_rows_of_query(
		"SELECT quote_ident(unnest(subpublications)) FROM pg_subscription"
		" WHERE subdbid = (SELECT oid FROM pg_database WHERE datname = current_database())");

	for (int row = 0; row < rows.count; row++)
		comparison->used_publications =
			lappend(comparison->used_publications,
					makeString(syncpool_strip_quotes(syncpool_rows_value(&rows, row, 0))));
}

static void
run_locally(void (*function)(void *), Comparison *comparison)
{
	ErrorData *error = syncpool_check_attempt(function, comparison);

	if (error && error->sqlerrcode == ERRCODE_LOCK_NOT_AVAILABLE)
		ereport(ERROR, errcode(ERRCODE_LOCK_NOT_AVAILABLE),
				errmsg("could not read the subscriber's definitions, because a table is locked"),
				errhint(SYNCPOOL_LOCK_HINT));
	if (error)
		ReThrowError(error);
}

/* Each query has a transaction of its own, because printing a view locks its tables. */
static void
fetch_objects(Comparison *comparison)
{
	SyncpoolConn *conn = syncpool_check_conn(comparison->check);
	List *queries = syncpool_definition_queries(conn->version, PG_VERSION_NUM);
	StringInfoData sql;
	ListCell *cell;

	comparison->version = conn->version;
	initStringInfo(&sql);
	foreach(cell, queries)
		appendStringInfo(&sql, "BEGIN; %s; COMMIT;", (char *) lfirst(cell));
	syncpool_conn_send(conn, sql.data);

	foreach(cell, syncpool_definition_queries(PG_VERSION_NUM, conn->version))
	{
		PGresult *result;

		comparison->query = lfirst(cell);
		run_locally(query_locally, comparison);

		result = syncpool_conn_next(conn, SYNCPOOL_DEFINITION_SHAPE);
		if (syncpool_result_failed(result) &&
			syncpool_result_sqlstate(result) == ERRCODE_LOCK_NOT_AVAILABLE)
			ereport(ERROR, errcode(ERRCODE_LOCK_NOT_AVAILABLE),
					errmsg("could not read the publisher's definitions, because a table is locked"),
					errhint(SYNCPOOL_LOCK_HINT));
		if (syncpool_result_failed(result))
			syncpool_result_raise(result, "could not read the publisher's definitions");
		comparison->remote = append_objects(comparison->remote, syncpool_rows_of_result(result));
	}
	(void) syncpool_conn_finish(conn, NULL);
	run_locally(list_used_publications, comparison);
}

static int
compare_objects(const Object *a, const Object *b)
{
	int order = strcmp(a->kind, b->kind);

	return order != 0 ? order : strcmp(a->key, b->key);
}

static int
compare_cells(const ListCell *a, const ListCell *b)
{
	return compare_objects(lfirst(a), lfirst(b));
}

static void
pair_objects(Comparison *comparison)
{
	int r = 0;
	int l = 0;

	list_sort(comparison->remote, compare_cells);
	list_sort(comparison->local, compare_cells);
	while (r < list_length(comparison->remote) || l < list_length(comparison->local))
	{
		const Object *remote = r < list_length(comparison->remote) ?
								   list_nth(comparison->remote, r) :
								   NULL;
		const Object *local = l < list_length(comparison->local) ? list_nth(comparison->local, l) :
																   NULL;
		int order = !remote ? 1 : !local ? -1 : compare_objects(remote, local);
		Pair *pair = palloc(sizeof(Pair));

		*pair = (Pair){order <= 0 ? remote : NULL, order >= 0 ? local : NULL};
		comparison->pairs = lappend(comparison->pairs, pair);
		r += order <= 0;
		l += order >= 0;
	}
}

static const Object *
either(const Pair *pair)
{
	return pair->remote ? pair->remote : pair->local;
}

static const Pair *
find_pair(const Comparison *comparison, const char *kind, const char *name)
{
	Object wanted = {.kind = kind, .key = syncpool_strip_quotes(name)};
	int low = 0;
	int high = list_length(comparison->pairs);

	while (low < high)
	{
		int middle = (low + high) / 2;
		const Pair *pair = list_nth(comparison->pairs, middle);
		int order = compare_objects(either(pair), &wanted);

		if (order == 0)
			return pair;
		if (order < 0)
			low = middle + 1;
		else
			high = middle;
	}
	return NULL;
}

static bool
is_kind(const Object *object, const char *kind)
{
	return strcmp(object->kind, kind) == 0;
}

static bool
has_note(const Object *object, const char *note)
{
	return object && object->note && strcmp(object->note, note) == 0;
}

/* The relation that the object is or is a part of; NULL if there is none. */
static RangeVar *
relation_of(const Object *object)
{
	const char *name = has_note(object, "relation") ? object->name : object->parent;
	List *tokens = name && !is_kind(object, "setting") ? syncpool_tokenize(name) : NIL;

	if (list_length(tokens) != 3)
		return NULL;
	return makeRangeVar(((SyncpoolToken *) linitial(tokens))->text,
						((SyncpoolToken *) lthird(tokens))->text, -1);
}

static bool
is_of_published_table(const Comparison *comparison, const Object *object)
{
	const RangeVar *name = relation_of(object);
	const SyncpoolRemoteTable *table =
		name ?
			syncpool_inventory_find(comparison->check->inventory, name->schemaname, name->relname) :
			NULL;
	ListCell *cell;

	if (!table)
		return false;

	/* A column list hides columns, which any of the table's definitions may name. */
	foreach(cell, table->listings)
	{
		if (!((const SyncpoolListing *) lfirst(cell))->omits_columns)
			return true;
	}
	return false;
}

static bool
lacks_parent(const Comparison *comparison, const Object *object)
{
	const Pair *parent = NULL;

	if (!object->parent)
		return false;
	if (is_kind(object, "setting"))
	{
		parent = find_pair(comparison, "role", object->parent);
		if (parent && has_note(object, "cluster") && !has_note(parent->remote, "used"))
			return true;
	}
	for (size_t i = 0; !parent && i < lengthof(relation_kinds); i++)
		parent = find_pair(comparison, relation_kinds[i], object->parent);
	return parent && (!parent->remote || !parent->local);
}

/* Is a difference here either none that matters, or told by another row? */
static bool
is_passed_over(const Comparison *comparison, const Pair *pair)
{
	const Object *object = either(pair);

	if (!comparison->check->sees_unpublished && !is_of_published_table(comparison, object))
		return true;
	if (is_kind(object, "role"))
		return !has_note(pair->remote, "used");
	if (is_kind(object, "publication"))
		return !pair->remote || list_member(comparison->used_publications,
											makeString(unconstify(char *, object->key)));

	/* pg_dump leaves out an index whose build has failed. */
	if (has_note(pair->remote, "invalid") && !pair->local)
		return true;
	return lacks_parent(comparison, object);
}

static int
compare_tokens(const ListCell *a, const ListCell *b)
{
	return strcmp(((const SyncpoolToken *) lfirst(a))->text,
				  ((const SyncpoolToken *) lfirst(b))->text);
}

static bool
have_same_columns(const char *a, const char *b)
{
	List *first = syncpool_tokenize(a);
	List *second = syncpool_tokenize(b);

	if (list_length(first) != list_length(second))
		return false;
	list_sort(first, compare_tokens);
	list_sort(second, compare_tokens);
	for (int i = 0; i < list_length(first); i++)
	{
		if (compare_tokens(list_nth_cell(first, i), list_nth_cell(second, i)) != 0)
			return false;
	}
	return true;
}

static bool
definitions_agree(const Comparison *comparison, const Object *remote, const Object *local)
{
	const char *theirs = remote->definition;
	const char *ours = local->definition;

	if (strcmp(theirs, ours) == 0)
		return true;

	/* Each major version brings its own versions of the extensions. */
	if (is_kind(local, "extension"))
		return comparison->version / 10000 != PG_VERSION_NUM / 10000 &&
			   has_note(local, "current") && strncmp(theirs, ours, strchr(ours, '\'') - ours) == 0;

	/* A column that one side lacks has a row of its own, and 0 is a migration's fence. */
	if (is_kind(local, "column order") && !have_same_columns(theirs, ours))
		return true;
	if (is_kind(local, "database") && strcmp(local->name, "connection limit") == 0)
		return strcmp(theirs, "0") == 0 || strcmp(ours, "0") == 0;

	return !is_kind(local, "setting") &&
		   syncpool_deparsed_equal(theirs, comparison->version, ours, PG_VERSION_NUM);
}

static void
add_difference(Comparison *comparison, const Object *object, const char *kind, const char *name,
			   const char *publisher, const char *subscriber)
{
	SyncpoolDifference *difference = palloc0(sizeof(SyncpoolDifference));
	const RangeVar *relation = relation_of(object);

	difference->kind = kind;
	difference->object = name;
	difference->publisher = publisher;
	difference->subscriber = subscriber;
	difference->of_database = is_kind(object, "database") || is_kind(object, "setting") ||
							  is_kind(object, "role");
	if (relation)
		difference->relid = get_relname_relid(relation->relname,
											  get_namespace_oid(relation->schemaname, true));
	comparison->differences = lappend(comparison->differences, difference);
}

/* For an object's owner or privileges. */
static void
compare_attribute(Comparison *comparison, const Object *object, const char *kind,
				  const char *theirs, const char *ours)
{
	if (theirs && ours ? strcmp(syncpool_strip_quotes(theirs), syncpool_strip_quotes(ours)) == 0 :
						 theirs == ours)
		return;
	add_difference(comparison, object, kind,
				   is_kind(object, "database") ? "database" :
												 psprintf("%s %s", object->kind, object->name),
				   theirs, ours);
}

static void
compare_pair(Comparison *comparison, const Pair *pair)
{
	const Object *remote = pair->remote;
	const Object *local = pair->local;
	const Object *object = either(pair);

	if (!remote || !local || !definitions_agree(comparison, remote, local))
		add_difference(comparison, object, object->kind, object->name,
					   remote ? remote->definition : NULL, local ? local->definition : NULL);
	if (!remote || !local)
		return;
	compare_attribute(comparison, object, "owner", remote->owner, local->owner);
	compare_attribute(comparison, object, "privileges", remote->privileges, local->privileges);
}

static int
compare_differences(const ListCell *a, const ListCell *b)
{
	const SyncpoolDifference *first = lfirst(a);
	const SyncpoolDifference *second = lfirst(b);
	int order = strcmp(first->kind, second->kind);

	return order != 0 ? order : strcmp(first->object, second->object);
}

List *
syncpool_schema_compare(SyncpoolCheck *check)
{
	Comparison comparison = {.check = check};
	ListCell *cell;

	fetch_objects(&comparison);
	pair_objects(&comparison);
	foreach(cell, comparison.pairs)
	{
		CHECK_FOR_INTERRUPTS();
		if (!is_passed_over(&comparison, lfirst(cell)))
			compare_pair(&comparison, lfirst(cell));
	}
	list_sort(comparison.differences, compare_differences);
	return comparison.differences;
}

Datum
syncpool_compare_schema(PG_FUNCTION_ARGS)
{
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	SyncpoolCheck check;
	ListCell *cell;

	syncpool_check_begin(&check, fcinfo);
	if (!check.sees_unpublished)
	{
		check.inventory = syncpool_inventory_take(syncpool_check_conn(&check),
												  check.sub->publications);
		ereport(WARNING, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("only the tables that are published with all their columns are compared"),
				errhint("A superuser can compare the whole database."));
	}

	foreach(cell, syncpool_schema_compare(&check))
	{
		const SyncpoolDifference *difference = lfirst(cell);
		const char *texts[] = {difference->kind, difference->object, difference->publisher,
							   difference->subscriber};
		Datum values[lengthof(texts)];
		bool nulls[lengthof(texts)];

		for (size_t i = 0; i < lengthof(texts); i++)
		{
			nulls[i] = texts[i] == NULL;
			values[i] = texts[i] ? CStringGetTextDatum(texts[i]) : (Datum) 0;
		}
		tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
	}
	syncpool_check_end(&check, fcinfo);
	return (Datum) 0;
}
