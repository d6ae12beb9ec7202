/*
 * swap.c
 *	  Private storage in the likeness of a table, and exchanging the two.
 *
 * The storage is a materialized view without a query, because that is crash-safe
 * and cannot be published or written to from SQL.  It lies in pg_catalog, which
 * pg_dump and pg_upgrade pass over.  The server's own swap, that of CLUSTER, is
 * of no use here: it builds the indexes under its exclusive lock.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/relation.h"
#include "access/reloptions.h"
#include "access/table.h"
#include "access/toast_internals.h"
#include "access/visibilitymap.h"
#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/heap.h"
#include "catalog/indexing.h"
#include "catalog/objectaccess.h"
#include "catalog/pg_extension.h"
#include "catalog/pg_namespace.h"
#include "catalog/toasting.h"
#include "commands/extension.h"
#include "nodes/makefuncs.h"
#include "pgstat.h"
#include "storage/bufmgr.h"
#include "storage/lmgr.h"
#include "storage/predicate.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "compat.h"
#include "server/swap.h"

static HeapTuple
class_row(Oid relid)
{
	HeapTuple tuple = SearchSysCacheCopy1(RELOID, ObjectIdGetDatum(relid));

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for relation %u", relid);
	return tuple;
}

static Datum
options_of(Oid relid)
{
	bool isnull;
	Datum options = SysCacheGetAttr(RELOID, class_row(relid), Anum_pg_class_reloptions, &isnull);

	return isnull ? (Datum) 0 : options;
}

static void
depend(Oid relid, Oid class, Oid object, DependencyType type)
{
	ObjectAddress dependent;
	ObjectAddress referenced;

	ObjectAddressSet(dependent, RelationRelationId, relid);
	ObjectAddressSet(referenced, class, object);
	recordDependencyOn(&dependent, &referenced, type);
}

Oid
syncpool_storage_create(Relation table, const char *name)
{
	const FormData_pg_class class = *table->rd_rel;
	Datum options = transformRelOptions(options_of(RelationGetRelid(table)),
										list_make1(makeDefElem("autovacuum_enabled",
															   (Node *) makeString("false"), -1)),
										NULL, NULL, false, false);
	Oid storage =
		heap_create_with_catalog(name, PG_CATALOG_NAMESPACE, class.reltablespace, InvalidOid,
								 InvalidOid, InvalidOid, class.relowner, class.relam,
								 CreateTupleDescCopy(RelationGetDescr(table)), NIL, RELKIND_MATVIEW,
								 class.relpersistence, false, false, ONCOMMIT_NOOP, options, false,
								 true, true, InvalidOid, NULL);

	depend(storage, RelationRelationId, RelationGetRelid(table), DEPENDENCY_AUTO);
	depend(storage, ExtensionRelationId, get_extension_oid("pg_syncpool", false), DEPENDENCY_AUTO);
	CommandCounterIncrement();
	return storage;
}

static Oid
toast_of(Oid relid)
{
	return ((Form_pg_class) GETSTRUCT(class_row(relid)))->reltoastrelid;
}

void
syncpool_storage_add_toast(Oid storage, Oid table)
{
	if (OidIsValid(toast_of(table)))
		NewRelationCreateToastTable(storage, options_of(toast_of(table)));
}

void
syncpool_storage_drop(Oid storage)
{
	ObjectAddress object;

	ObjectAddressSet(object, RelationRelationId, storage);
	performDeletion(&object, DROP_CASCADE, PERFORM_DELETION_INTERNAL | PERFORM_DELETION_QUIETLY);
}

/*
 * With wal_level = minimal, a file that this transaction created is synced at
 * commit and not logged.  The relation cache has to know whose file that is.
 */
static void
move_newness(Relation from, Relation to)
{
	bool was_new = from->rd_createSubid != InvalidSubTransactionId ||
				   from->rd_firstRelfilelocatorSubid != InvalidSubTransactionId;

	from->rd_createSubid = to->rd_createSubid;
	from->rd_newRelfilelocatorSubid = to->rd_newRelfilelocatorSubid;
	from->rd_firstRelfilelocatorSubid = to->rd_firstRelfilelocatorSubid;
	if (was_new)
		RelationAssumeNewRelfilelocator(to);
}

/* For a table or an index.  The planner's statistics are those of the new file. */
static void
swap_files(Relation catalog, Oid relid, Oid other, int64 rows)
{
	Relation rel = relation_open(relid, NoLock);
	Relation filled = relation_open(other, AccessExclusiveLock);
	HeapTuple tuple = class_row(relid);
	HeapTuple other_tuple = class_row(other);
	Form_pg_class class = (Form_pg_class) GETSTRUCT(tuple);
	Form_pg_class other_class = (Form_pg_class) GETSTRUCT(other_tuple);
	const FormData_pg_class old = *class;

	if (class->relam != other_class->relam || class->reltablespace != other_class->reltablespace ||
		class->relpersistence != other_class->relpersistence)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("relation \"%s\" or its stage was altered during the copy",
					   NameStr(class->relname)));

	class->relfilenode = other_class->relfilenode;
	other_class->relfilenode = old.relfilenode;
	if (OidIsValid(other_class->reltoastrelid))
	{
		class->reltoastrelid = other_class->reltoastrelid;
		other_class->reltoastrelid = old.reltoastrelid;
	}

	class->relpages = (int32) RelationGetNumberOfBlocks(filled);
	class->reltuples = other_class->reltuples;
	if (class->relkind == RELKIND_RELATION)
	{
		BlockNumber visible;
		BlockNumber frozen;

		visibilitymap_count(filled, &visible, &frozen);
		syncpool_class_set_visible(class, visible, frozen);
		class->reltuples = (float4) rows;
		class->relfrozenxid = other_class->relfrozenxid;
		class->relminmxid = other_class->relminmxid;
		pgstat_count_heap_insert(rel, rows);
	}

	TransferPredicateLocksToHeapRelation(rel);
	move_newness(filled, rel);
	relation_close(filled, NoLock);
	relation_close(rel, NoLock);

	CatalogTupleUpdate(catalog, &tuple->t_self, tuple);
	CatalogTupleUpdate(catalog, &other_tuple->t_self, other_tuple);
	InvokeObjectPostAlterHookArg(RelationRelationId, relid, 0, InvalidOid, true);
}

static void
attach_toast(Oid toast, Oid relid)
{
	LockRelationOid(toast, AccessExclusiveLock);
	(void) deleteDependencyRecordsFor(RelationRelationId, toast, false);
	depend(toast, RelationRelationId, relid, DEPENDENCY_INTERNAL);
}

/* ALTER TABLE can set them while the table is being loaded. */
static void
copy_options(Relation catalog, Oid from, Oid to)
{
	int column = Anum_pg_class_reloptions;
	Datum options = options_of(from);
	bool isnull = options == (Datum) 0;
	HeapTuple tuple = heap_modify_tuple_by_cols(class_row(to), RelationGetDescr(catalog), 1,
												&column, &options, &isnull);

	CatalogTupleUpdate(catalog, &tuple->t_self, tuple);
}

void
syncpool_storage_swap(Oid table, Oid storage, int64 rows, List *indexes, List *built)
{
	Relation catalog = table_open(RelationRelationId, RowExclusiveLock);
	ListCell *index;
	ListCell *other;
	Oid toast;

	/*
	 * TOAST pointers hold the OID of their TOAST table, so that changes hands whole.  The
	 * storage may have needed none; the table then keeps its own.
	 */
	LockRelationOid(storage, AccessExclusiveLock);
	if (OidIsValid(toast = toast_of(storage)))
	{
		attach_toast(toast_of(table), storage);
		attach_toast(toast, table);
		copy_options(catalog, toast_of(table), toast);
	}

	forboth(index, indexes, other, built)
		swap_files(catalog, lfirst_oid(index), lfirst_oid(other), rows);
	swap_files(catalog, table, storage, rows);
	table_close(catalog, RowExclusiveLock);
	CommandCounterIncrement();
	syncpool_storage_drop(storage);

	if (OidIsValid(toast))
	{
		RenameRelationInternal(toast, psprintf("pg_toast_%u", table), true, false);
		RenameRelationInternal(toast_get_valid_index(toast, AccessExclusiveLock),
							   psprintf("pg_toast_%u_index", table), true, true);
		CommandCounterIncrement();
	}
}
