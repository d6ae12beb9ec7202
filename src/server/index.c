/*
 * index.c
 *	  Building a table's index on other storage.
 *
 * The result must be the one that inserting the rows into the table would have
 * had in a replication worker, and so must a failure.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/dependency.h"
#include "executor/executor.h"
#include "nodes/makefuncs.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "base/xact.h"
#include "compat.h"
#include "server/index.h"
#include "server/presort.h"
#include "target/scope.h"

typedef struct Build
{
	Oid original;
	Oid storage;
	const char *name;
	bool presort;
	bool row_by_row;

	Relation heap;
	IndexInfo *info;
	EState *estate;
} Build;

/* Makes the catalog entries and the empty file.  The copy backs no constraint. */
static Oid
create_copy(Relation heap, Relation original, const IndexInfo *info, const char *name)
{
	Oid indexid = RelationGetRelid(original);
	HeapTuple class = SearchSysCacheCopy1(RELOID, ObjectIdGetDatum(indexid));
	Datum *class_options = palloc(info->ii_NumIndexAttrs * sizeof(Datum));
	IndexInfo plain = *info;
	List *names = NIL;
	ObjectAddress copy;
	ObjectAddress referenced;
	oidvector *classes;
	Datum options;
	bool isnull;

	for (int i = 0; i < info->ii_NumIndexAttrs; i++)
	{
		names = lappend(names,
						pstrdup(NameStr(TupleDescAttr(RelationGetDescr(original), i)->attname)));
		class_options[i] = get_attoptions(indexid, (int16) (i + 1));
	}
	classes = (oidvector *) PG_DETOAST_DATUM_COPY(
		SysCacheGetAttr(INDEXRELID, original->rd_indextuple, Anum_pg_index_indclass, &isnull));
	options = SysCacheGetAttr(RELOID, class, Anum_pg_class_reloptions, &isnull);
	plain.ii_ExclusionOps = NULL;

	ObjectAddressSet(copy, RelationRelationId,
					 syncpool_index_create(heap, name, &plain, names, original, classes->values,
										   class_options, isnull ? (Datum) 0 : options));
	ObjectAddressSet(referenced, RelationRelationId, indexid);
	recordDependencyOn(&copy, &referenced, DEPENDENCY_AUTO);
	CommandCounterIncrement();
	return copy.objectId;
}

static void
insert_entry(Relation index, ItemPointer tid, Datum *values, bool *nulls, bool alive, void *arg)
{
	Build *build = arg;
	IndexInfo *info = build->info;

	(void) index_insert(index, values, nulls, tid, build->heap,
						alive && info->ii_Unique && !info->ii_ExclusionOps ? UNIQUE_CHECK_YES :
																			 UNIQUE_CHECK_NO,
						false, info);
	if (alive && info->ii_ExclusionOps)
		check_exclusion_constraint(build->heap, index, info, tid, values, nulls, build->estate,
								   false);
	ResetPerTupleExprContext(build->estate);
}

static void
build_row_by_row(Build *build, Relation index)
{
	IndexInfo none = *build->info;

	none.ii_Predicate = list_make1(makeBoolConst(false, false));
	index_build(build->heap, index, &none, true, false);
	build->estate = CreateExecutorState();
	(void) table_index_build_scan(build->heap, index, build->info, false, false, insert_entry,
								  build, NULL);
	FreeExecutorState(build->estate);
	index_insert_cleanup(index, build->info);
}

/*
 * As the table's owner from the start: merely preparing an index's expressions
 * can call that owner's functions.
 */
static void
create_and_build(void *arg)
{
	Build *build = arg;
	Relation original = index_open(build->original, AccessShareLock);
	SyncpoolScope scope;
	Relation index;

	build->heap = table_open(build->storage, ShareLock);
	syncpool_scope_enter(&scope);
	SetUserIdAndSecContext(build->heap->rd_rel->relowner,
						   scope.security_context | SECURITY_RESTRICTED_OPERATION);
	RestrictSearchPath();

	/* A deferrable constraint is checked by a trigger, which a replica does not fire. */
	build->info = BuildIndexInfo(original);
	if (!original->rd_index->indimmediate)
	{
		build->info->ii_Unique = false;
		build->info->ii_ExclusionOps = NULL;
	}

	index = index_open(create_copy(build->heap, original, build->info, build->name), NoLock);
	if (build->row_by_row)
		build_row_by_row(build, index);
	else if (build->presort)
	{
		/* This scan passes over dead rows, which nobody has seen, and costs less. */
		build->info->ii_Concurrent = true;
		syncpool_presorted_build(build->heap, index, build->info);
	}
	else
		index_build(build->heap, index, build->info, true, false);

	syncpool_scope_leave(&scope, false);
	index_close(index, NoLock);
	table_close(build->heap, NoLock);
	index_close(original, NoLock);
}

static char *
replace(char *text, const char *old, const char *new)
{
	const char *found = text ? strstr(text, old) : NULL;

	return found ? psprintf("%.*s%s%s", (int) (found - text), text, new, found + strlen(old)) :
				   text;
}

/* The user did not create an index, and knows nothing of the storage. */
static void
reword(ErrorData *error, const Build *build)
{
	const char *index = get_rel_name(build->original);
	const char *table = get_rel_name(IndexGetRelation(build->original, false));

	if (error->constraint_name && strcmp(error->constraint_name, build->name) == 0)
	{
		if (error->sqlerrcode == ERRCODE_UNIQUE_VIOLATION)
			error->message = psprintf("duplicate key value violates unique constraint \"%s\"",
									  index);
		else if (error->sqlerrcode == ERRCODE_EXCLUSION_VIOLATION)
			error->message = psprintf("conflicting key value violates exclusion constraint \"%s\"",
									  index);
	}
	error->message = replace(replace(error->message, build->name, index),
							 get_rel_name(build->storage), table);
	error->detail = replace(error->detail, get_rel_name(build->storage), table);
}

void
syncpool_index_build(Oid indexid, Oid storage, const char *name, bool presort)
{
	Build build = {.original = indexid, .storage = storage, .name = name, .presort = presort};
	ErrorData *error = syncpool_attempt_nested(create_and_build, &build);

	/* The sort has hit temp_file_limit.  Core's sync would have needed no sort. */
	if (error && error->sqlerrcode == ERRCODE_CONFIGURATION_LIMIT_EXCEEDED)
	{
		ereport(LOG, errmsg("building index \"%s\" row by row: %s", get_rel_name(indexid),
							error->message));
		build.row_by_row = true;
		error = syncpool_attempt_nested(create_and_build, &build);
	}
	if (error)
	{
		reword(error, &build);
		ReThrowError(error);
	}
}
