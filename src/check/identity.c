/*
 * identity.c
 *	  Whether updated and deleted rows can be published, and found again.
 *
 * A publisher accepts any publication, and objects only when the application
 * updates or deletes a row.  queries/published.sql has its rules, which it
 * applies to each partition with that partition's replica identity.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "executor/executor.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "check/identity.h"
#include "compat.h"

/* Why the application's UPDATE and DELETE fail, or their old key is lost. */
typedef struct Flaw
{
	const char *problem; /* NULL if there is none */
	const char *hint;
} Flaw;

/* The flaw that one publication gives a table with storage, on a publisher of this version. */
static Flaw
listing_flaw(const SyncpoolRemoteTable *leaf, const SyncpoolListing *listing, int version)
{
	const char *name = listing->publication;
	bool full = leaf->replident == REPLICA_IDENTITY_FULL;
	const char *column;

	if ((column = listing->filter_column_outside_key) != NULL)
		return (Flaw){
			psprintf("the row filter of publication \"%s\" uses column \"%s\", which is "
					 "not in the replica identity, so UPDATE and DELETE fail on the publisher",
					 name, column),
			"Filter by key columns only, or set REPLICA IDENTITY FULL there."};

	if (listing->list_lacks_key)
		return (
			Flaw){psprintf("the column list of publication \"%s\" does not cover the replica "
						   "identity, so UPDATE and DELETE fail on the publisher",
						   name),
				  full ? "Remove the column list, or give the table a key that the list includes." :
						 "Add the key's columns to the list."};

	if ((column = listing->unpublished_generated) != NULL)
		return (
			Flaw){psprintf("the replica identity includes generated column \"%s\", which is not "
						   "published, so UPDATE and DELETE %s",
						   column,
						   version >= 180000 ? "fail on the publisher" : "cannot be applied"),
				  "Give the table a key of ordinary columns on both servers, and make it the "
				  "replica identity."};
	return (Flaw){0};
}

static Flaw
leaf_flaw(const SyncpoolRemoteTable *leaf, int version)
{
	Flaw flaw = {0};

	for (int i = 0; !flaw.problem && i < list_length(leaf->listings); i++)
	{
		const SyncpoolListing *listing = list_nth(leaf->listings, i);

		if (listing->actions & SYNCPOOL_PUBLISHES_BY_KEY)
			flaw = listing_flaw(leaf, listing, version);
	}
	return flaw;
}

static const char *
for_leaf(const char *problem, const SyncpoolRemoteTable *leaf, const SyncpoolRemoteTable *source)
{
	if (leaf == source)
		return problem;
	return psprintf("%s (partition \"%s.%s\")", problem, leaf->nspname, leaf->relname);
}

/* Leaves in *old only the columns that are in the table's replica identity too. */
static void
narrow(SyncpoolOldRow *old, const SyncpoolRemoteTable *table)
{
	if (table->replident == REPLICA_IDENTITY_FULL)
		return;
	old->columns = old->is_whole ? table->key : list_intersection(old->columns, table->key);
	old->is_whole = false;
}

SyncpoolOldRow
syncpool_check_source_identity(SyncpoolCheck *check, Oid relid, const SyncpoolRemoteTable *source,
							   int version)
{
	SyncpoolOldRow old = {.is_whole = true};
	bool told_of_identity = false;
	bool told_of_flaw = false;

	/* The stream names the root's identity, and has the values of the partition's. */
	narrow(&old, source);
	foreach_ptr(const SyncpoolRemoteTable, leaf, source->leaves)
	{
		Flaw flaw;

		if (!(leaf->actions & SYNCPOOL_PUBLISHES_BY_KEY))
			continue;
		if (leaf->key == NIL && leaf->replident != REPLICA_IDENTITY_FULL)
		{
			if (!told_of_identity)
				syncpool_check_report(
					check, SYNCPOOL_WARNING, "identity", relid,
					for_leaf("the table has no replica identity on the publisher, "
							 "where UPDATE and DELETE will fail",
							 leaf, source),
					"Add a primary key there, or set REPLICA IDENTITY FULL.");
			told_of_identity = true;
		}
		else if ((flaw = leaf_flaw(leaf, version)).problem != NULL)
		{
			if (!told_of_flaw)
				syncpool_check_report(check, SYNCPOOL_ERROR, "identity", relid,
									  for_leaf(flaw.problem, leaf, source), flaw.hint);
			told_of_flaw = true;
		}
		else
		{
			old.is_sent = true;
			narrow(&old, leaf);
		}
	}
	return old;
}

List *
syncpool_index_columns(Relation rel, Oid index)
{
	HeapTuple tuple = SearchSysCache1(INDEXRELID, ObjectIdGetDatum(index));
	List *columns = NIL;
	Form_pg_index form;

	if (!HeapTupleIsValid(tuple))
		return NIL;

	form = (Form_pg_index) GETSTRUCT(tuple);
	for (int i = 0; i < form->indnkeyatts; i++)
	{
		int attnum = form->indkey.values[i];
		const char *name = attnum > 0 ?
							   NameStr(TupleDescAttr(RelationGetDescr(rel), attnum - 1)->attname) :
							   "";

		columns = lappend(columns, makeString(pstrdup(name)));
	}
	ReleaseSysCache(tuple);
	return columns;
}

const SyncpoolTable *
syncpool_check_local_table(SyncpoolCheck *check, Relation rel)
{
	if (!check->local_tables)
		check->local_tables = syncpool_tables_read(syncpool_local_db(), false);
	return syncpool_tables_find(
		check->local_tables,
		psprintf("%s.%s", syncpool_identifier(get_namespace_name(RelationGetNamespace(rel))),
				 syncpool_identifier(RelationGetRelationName(rel))));
}

static void
try_update_and_delete(void *rel)
{
	CheckCmdReplicaIdentity(rel, CMD_UPDATE);
	CheckCmdReplicaIdentity(rel, CMD_DELETE);
}

ErrorData *
syncpool_publication_refusal(Relation rel)
{
	return syncpool_check_attempt(try_update_and_delete, rel);
}
