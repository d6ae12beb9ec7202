/*
 * target.c
 *	  The findings of syncpool.check() about one local table.
 */
#include "postgres.h"

#include "access/relation.h"
#include "access/tableam.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_type.h"
#include "executor/tuptable.h"
#include "parser/parse_coerce.h"
#include "replication/logicalrelation.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/rls.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "compat.h"
#include "check/check.h"
#include "target/table.h"

/* What the tables that store a target's rows have shown so far. */
typedef struct Leaves
{
	bool has_rows;
	bool lacks_identity;
} Leaves;

/* NULL if the table is locked, which is reported, or has been dropped. */
static Relation
open_without_waiting(SyncpoolCheck *check, Oid target, Oid relid)
{
	Relation rel;

	if (!ConditionalLockRelationOid(relid, AccessShareLock))
	{
		syncpool_check_report(check, SYNCPOOL_SPOILS, target,
							  relid == target ?
								  "the table is locked on the subscriber, and was not checked" :
								  psprintf("partition \"%s\" is locked on the subscriber, and "
										   "was not checked",
										   syncpool_table_label(relid)),
							  "End the transaction that holds the lock (see pg_locks), and check "
							  "again.");
		return NULL;
	}

	rel = try_relation_open(relid, NoLock);
	if (!rel)
		UnlockRelationOid(relid, AccessShareLock);
	return rel;
}

/* Returns false if the sync may not write to the table. */
static bool
check_privileges(SyncpoolCheck *check, Relation rel)
{
	static const struct
	{
		AclMode mode;
		const char *name;
	} later[] = {{ACL_SELECT, "SELECT"},
				 {ACL_UPDATE, "UPDATE"},
				 {ACL_DELETE, "DELETE"},
				 {ACL_TRUNCATE, "TRUNCATE"}};
	Oid relid = RelationGetRelid(rel);
	Oid owner = check->sub->owner;
	Oid writer = syncpool_sub_run_as_owner(check->sub) ? owner : rel->rd_rel->relowner;
	char *role = GetUserNameFromId(writer, false);
	bool may_insert;
	StringInfoData missing;

	if (!member_can_set_role(owner, writer))
	{
		syncpool_check_report(check, SYNCPOOL_STOPS, relid,
							  psprintf("the subscription's owner cannot SET ROLE to \"%s\", which "
									   "owns the table",
									   role),
							  "Grant that role to the subscription's owner, or change the table's "
							  "owner.");
		return false;
	}

	may_insert = pg_class_aclcheck(relid, writer, ACL_INSERT) == ACLCHECK_OK;
	initStringInfo(&missing);
	appendStringInfoString(&missing, may_insert ? "" : "INSERT");
	for (size_t i = 0; i < lengthof(later); i++)
	{
		if (pg_class_aclcheck(relid, writer, later[i].mode) != ACLCHECK_OK)
			appendStringInfo(&missing, "%s%s", missing.len > 0 ? ", " : "", later[i].name);
	}
	if (missing.len > 0)
		syncpool_check_report(
			check, may_insert ? SYNCPOOL_SPOILS : SYNCPOOL_STOPS, relid,
			psprintf("role \"%s\" lacks %s on the table on the subscriber", role, missing.data),
			psprintf("Run GRANT %s ON %s TO %s.", missing.data,
					 quote_qualified_identifier(get_namespace_name(RelationGetNamespace(rel)),
												RelationGetRelationName(rel)),
					 quote_identifier(role)));
	else
		pfree(missing.data);

	if (check_enable_rls(relid, writer, true) != RLS_ENABLED)
		return may_insert;

	syncpool_check_report(check, SYNCPOOL_STOPS, relid,
						  psprintf("row-level security on the subscriber applies to role \"%s\"",
								   role),
						  "Give the role BYPASSRLS, or disable row-level security on the table.");
	return false;
}

/* The position of a column among the published ones, or -1. */
static int
published_as(const SyncpoolSource *source, const char *name)
{
	for (int i = 0; i < source->natts; i++)
	{
		if (strcmp(source->attnames[i], name) == 0)
			return i;
	}
	return -1;
}

/* Only built-in types have the same OID on both servers. */
static void
check_type(SyncpoolCheck *check, Form_pg_attribute column, Oid theirs)
{
	Oid ours = getBaseType(column->atttypid);
	bool binary = check->sub->binary;

	if (ours == theirs || theirs >= FirstGenbkiObjectId ||
		!SearchSysCacheExists1(TYPEOID, ObjectIdGetDatum(theirs)))
		return;
	if (!binary && (ours == TEXTOID || can_coerce_type(1, &theirs, &ours, COERCION_IMPLICIT)))
		return;
	if (binary && IsBinaryCoercible(theirs, ours))
		return;

	syncpool_check_report(check, binary ? SYNCPOOL_STOPS : SYNCPOOL_SPOILS, column->attrelid,
						  psprintf("column \"%s\" is of type %s on the publisher and %s on the "
								   "subscriber",
								   NameStr(column->attname), format_type_be(theirs),
								   format_type_be(column->atttypid)),
						  binary ? "Change the column's type, or set binary = false." :
								   "Change the column's type, unless every value fits both.");
}

static bool
has_default(Form_pg_attribute column)
{
	return column->atthasdef || column->attidentity || get_typdefault(column->atttypid) != NULL;
}

static void
check_columns(SyncpoolCheck *check, Relation rel, const SyncpoolSource *source)
{
	Oid relid = RelationGetRelid(rel);
	TupleDesc desc = RelationGetDescr(rel);
	bool has_trigger = rel->trigdesc && rel->trigdesc->trig_insert_before_row;
	Bitmapset *matched = NULL;

	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(desc, i);
		const char *name = NameStr(column->attname);
		int position = published_as(source, name);

		if (column->attisdropped)
			continue;

		if (position >= 0)
			matched = bms_add_member(matched, position);

		if (position >= 0 && column->attgenerated)
			syncpool_check_report(check, SYNCPOOL_STOPS, relid,
								  psprintf("published column \"%s\" is generated on the subscriber",
										   name),
								  "Make it an ordinary column, or leave it out of the "
								  "publication.");
		else if (position >= 0)
			check_type(check, column, source->atttypes[position]);
		else if (column->attnotnull && !has_default(column))
			syncpool_check_report(
				check, has_trigger ? SYNCPOOL_SPOILS : SYNCPOOL_STOPS, relid,
				psprintf("column \"%s\" is NOT NULL on the subscriber, but is not "
						 "published and has no default",
						 name),
				"Give it a default, or drop the constraint.");
	}

	for (int i = 0; i < source->natts; i++)
	{
		if (!bms_is_member(i, matched))
			syncpool_check_report(check, SYNCPOOL_STOPS, relid,
								  psprintf("published column \"%s\" is missing on the subscriber",
										   source->attnames[i]),
								  "Add the column, or leave it out of the publication.");
	}
}

/* Can the rows that the publisher updates or deletes be found in this table? */
static bool
can_identify_rows(Relation rel, const SyncpoolSource *source)
{
	bool full = source->replident == REPLICA_IDENTITY_FULL;
	Oid index = GetRelationIdentityOrPK(rel);
	HeapTuple tuple = SearchSysCache1(INDEXRELID, ObjectIdGetDatum(index));
	Form_pg_index form;
	bool covered = true;

	if (!HeapTupleIsValid(tuple))
		return full;

	form = (Form_pg_index) GETSTRUCT(tuple);
	for (int i = 0; i < form->indnkeyatts && covered; i++)
	{
		Form_pg_attribute column = TupleDescAttr(RelationGetDescr(rel), form->indkey.values[i] - 1);
		int position = published_as(source, NameStr(column->attname));

		covered = position >= 0 && (full || bms_is_member(position, source->attkeys));
	}
	ReleaseSysCache(tuple);
	return covered;
}

static void
check_leaf(SyncpoolCheck *check, const SyncpoolCheckedTable *table, Relation rel, bool may_look,
		   Leaves *leaves)
{
	const SyncpoolSource *source = &table->source;

	if (rel->rd_rel->relkind == RELKIND_PARTITIONED_TABLE)
		return;
	if (rel->rd_rel->relkind != RELKIND_RELATION)
	{
		syncpool_check_report(check, SYNCPOOL_STOPS, table->relid,
							  psprintf("\"%s\" is not an ordinary table on the subscriber",
									   syncpool_table_label(RelationGetRelid(rel))),
							  "Logical replication writes only to tables; replace it with one.");
		return;
	}
	if (table->in_load)
		return;

	if (table->to_copy && may_look && !leaves->has_rows)
		leaves->has_rows = syncpool_rel_has_rows(rel, GetActiveSnapshot());

	/* A source without an identity sends no updates, and has been reported. */
	if (table->described && check->publishes_updates &&
		(source->attkeys || source->replident == REPLICA_IDENTITY_FULL))
		leaves->lacks_identity |= !can_identify_rows(rel, source);
}

void
syncpool_check_target(SyncpoolCheck *check, const SyncpoolCheckedTable *table)
{
	Relation rel = open_without_waiting(check, table->relid, table->relid);
	Leaves leaves = {0};
	bool may_write;
	ListCell *cell;

	if (!rel)
		return;

	may_write = check_privileges(check, rel);
	if (table->described)
		check_columns(check, rel, &table->source);

	if (rel->rd_rel->relkind != RELKIND_PARTITIONED_TABLE)
		check_leaf(check, table, rel, may_write, &leaves);
	else
	{
		foreach(cell, find_all_inheritors(table->relid, NoLock, NULL))
		{
			Relation part = open_without_waiting(check, table->relid, lfirst_oid(cell));

			if (!part)
				continue;
			check_leaf(check, table, part, may_write, &leaves);
			relation_close(part, AccessShareLock);
		}
	}
	relation_close(rel, AccessShareLock);

	if (leaves.lacks_identity)
		syncpool_check_report(check, SYNCPOOL_STOPS, table->relid,
							  "the table has no replica identity on the subscriber that matches "
							  "the publisher's, so UPDATE and DELETE cannot be applied",
							  "Give it the publisher's key as its primary key or REPLICA IDENTITY "
							  "index.");
	if (leaves.has_rows)
		syncpool_check_report(check, SYNCPOOL_SPOILS, table->relid,
							  "the table is not empty on the subscriber",
							  "Empty it, unless its rows are meant to stay: the copy adds to "
							  "them, and fails on a duplicate key.");
}
