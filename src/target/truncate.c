/*
 * truncate.c
 *	  TRUNCATE of local tables that others may reference.
 *
 * The server refuses to truncate a table without those that have foreign keys
 * to it.  Replication must do just that when only some of them are ready.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/catalog.h"
#include "catalog/dependency.h"
#include "catalog/heap.h"
#include "catalog/pg_publication.h"
#include "commands/sequence.h"
#include "commands/trigger.h"
#include "executor/executor.h"
#include "foreign/fdwapi.h"
#include "storage/lmgr.h"
#include "utils/lsyscache.h"

#include "compat.h"
#include "target/purge.h"
#include "target/table.h"
#include "target/truncate.h"

/* Would our subscribers have got the TRUNCATE, but not get the deletions? */
static void
check_deletions_are_published(Relation rel)
{
	PublicationDesc publications;

	RelationBuildPublicationDesc(rel, &publications);
	if (!publications.pubactions.pubtruncate || rel->rd_rel->relkind != RELKIND_RELATION)
		return;
	if (publications.pubactions.pubdelete && (rel->rd_rel->relreplident == REPLICA_IDENTITY_FULL ||
											  OidIsValid(RelationGetReplicaIndex(rel))))
	{
		CheckCmdReplicaIdentity(rel, CMD_DELETE);
		return;
	}
	ereport(
		ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
		errmsg("cannot empty table \"%s\" in a way that reaches its subscribers",
			   RelationGetRelationName(rel)),
		errdetail(
			"A foreign key to it, or to a table that is emptied with it, rules out TRUNCATE, and its deletions are not published."),
		errhint("Give it a replica identity and publish its deletions, or drop the foreign key."));
}

static void
refuse_foreign(Oid relid)
{
	ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("cannot empty foreign partition \"%s\"", get_rel_name(relid)),
			errhint("Detach it first."));
}

/* All that TRUNCATE does for one table.  Logical decoding sees deletions instead. */
static void
truncate_by_deleting(Relation rel, bool restart_sequences, bool as_table_owner)
{
	EState *estate = CreateExecutorState();
	ResultRelInfo *info = makeNode(ResultRelInfo);
	List *sequences = restart_sequences ? getOwnedSequences(RelationGetRelid(rel)) : NIL;
	UserContext user;

	if (rel->rd_rel->relkind == RELKIND_FOREIGN_TABLE)
		refuse_foreign(RelationGetRelid(rel));
	check_deletions_are_published(rel);
	foreach_oid(sequence, sequences)
	{
		if (!object_ownercheck(RelationRelationId, sequence, GetUserId()))
			aclcheck_error(ACLCHECK_NOT_OWNER, OBJECT_SEQUENCE, get_rel_name(sequence));
	}
	if (as_table_owner)
		SwitchToUntrustedUser(rel->rd_rel->relowner, &user);

	InitResultRelInfo(info, rel, 0, NULL, 0);
	estate->es_opened_result_relations = list_make1(info);
	AfterTriggerBeginQuery();
	ExecBSTruncateTriggers(estate, info);
	if (rel->rd_rel->relkind == RELKIND_RELATION)
	{
		if (RelationIsLogicallyLogged(rel))
			(void) syncpool_rows_delete(RelationGetRelid(rel), NULL, NULL);
		syncpool_storage_discard(rel);
	}
	foreach_oid(sequence, sequences)
	{
		LockRelationOid(sequence, AccessExclusiveLock);
		ResetSequence(sequence);
	}
	ExecASTruncateTriggers(estate, info);
	AfterTriggerEndQuery(estate);
	FreeExecutorState(estate);

	if (as_table_owner)
		RestoreUserContext(&user);
}

void
syncpool_table_check_truncate(Oid relid)
{
	char kind = get_rel_relkind(relid);

	syncpool_table_check_access(relid, ACL_TRUNCATE);

	/* On 15 a rule can turn a table into a view. */
	if (kind != RELKIND_FOREIGN_TABLE)
		CheckSubscriptionRelkind(kind, get_namespace_name(get_rel_namespace(relid)),
								 get_rel_name(relid));
	else if (GetFdwRoutineByRelId(relid)->ExecForeignTruncate == NULL)
		refuse_foreign(relid);
}

void
syncpool_tables_truncate(List *relids, bool restart_sequences, bool as_table_owner)
{
	List *all = NIL;
	List *rels = NIL;
	List *logged = NIL;

	foreach_oid(relid, relids)
		all = list_concat_unique_oid(all, syncpool_table_tree(relid, AccessExclusiveLock));

	foreach_oid(relid, all)
	{
		Relation rel = table_open(relid, NoLock);

		syncpool_table_check_truncate(relid);
		CheckTableNotInUse(rel, "TRUNCATE");
		rels = lappend(rels, rel);
		if (RelationIsLogicallyLogged(rel))
			logged = lappend_oid(logged, relid);
	}

	if (heap_truncate_find_FKs(all) == NIL)
		ExecuteTruncateGuts(rels, all, logged, DROP_RESTRICT, restart_sequences, as_table_owner);
	else
	{
		foreach_ptr(RelationData, rel, rels)
			truncate_by_deleting(rel, restart_sequences, as_table_owner);
	}

	foreach_ptr(RelationData, rel, rels)
		table_close(rel, NoLock);
	CommandCounterIncrement();
}
