/*
 * compat.h
 *	  Makes PostgreSQL 15, 16 and 17 look like 18.
 *
 * This header, apply/missed.c and server/extend15.c hold every difference
 * between the subscriber versions, so dropping a version only deletes lines.
 */
#ifndef SYNCPOOL_COMPAT_H
#define SYNCPOOL_COMPAT_H

#if PG_VERSION_NUM < 150000 || PG_VERSION_NUM >= 190000
#error "pg_syncpool supports PostgreSQL 15 to 18"
#endif

#include "catalog/index.h"
#include "catalog/pg_subscription.h"
#include "catalog/pg_subscription_rel.h"
#include "commands/tablecmds.h"
#include "miscadmin.h"
#include "replication/logicallauncher.h"
#include "replication/origin.h"
#include "replication/slot.h"
#include "replication/worker_internal.h"
#include "storage/lock.h"
#include "storage/proc.h"
#include "storage/smgr.h"
#include "utils/acl.h"
#include "utils/guc.h"
#include "utils/relcache.h"
#include "utils/wait_event.h"

/* ---- Changed in 18 ---- */
#if PG_VERSION_NUM >= 180000
#include "replication/conflict.h"

#define SYNCPOOL_HAS_CONFLICT_STATISTICS 1
#define syncpool_index_beginscan(heap, index, snapshot, nkeys) \
	index_beginscan(heap, index, snapshot, NULL, nkeys, 0)
#define SYNCPOOL_ORIGINS_SETTING "max_active_replication_origins"
#define syncpool_max_origins max_active_replication_origins
#define syncpool_check_is_enforced(constraint) ((constraint)->ccenforced)
#define syncpool_collation_is_c(collation) (pg_newlocale_from_collation(collation)->collate_is_c)
#define syncpool_prepare_sort_support(index, reverse, support) \
	PrepareSortSupportFromIndexRel(index, reverse, support)
#define syncpool_class_set_visible(class, visible, frozen) \
	((class)->relallvisible = (int32) (visible), (class)->relallfrozen = (int32) (frozen))
#define syncpool_init_range_table(estate, parse) \
	ExecInitRangeTable(estate, (parse)->p_rtable, (parse)->p_rteperminfos, bms_make_singleton(1))

static inline Latch *
syncpool_wal_writer_latch(void)
{
	ProcNumber number = ((volatile PROC_HDR *) ProcGlobal)->walwriterProc;

	return number == INVALID_PROC_NUMBER ? NULL : &GetPGProcByNumber(number)->procLatch;
}

/* Logs a conflict if another origin has last written the stored row.  "new" is NULL for a DELETE.
 */
static inline void
syncpool_report_other_origin(struct EState *estate, struct ResultRelInfo *leaf,
							 struct TupleTableSlot *old, struct TupleTableSlot *stored,
							 struct TupleTableSlot *new)
{
	ConflictTupleInfo info = {.slot = stored};

	if (GetTupleTransactionInfo(stored, &info.xmin, &info.origin, &info.ts) &&
		info.origin != replorigin_session_origin)
		ReportApplyConflict(estate, leaf, LOG,
							new ? CT_UPDATE_ORIGIN_DIFFERS : CT_DELETE_ORIGIN_DIFFERS, old, new,
							list_make1(&info));
}
#else
#define SYNCPOOL_HAS_CONFLICT_STATISTICS 0
#define syncpool_index_beginscan(heap, index, snapshot, nkeys) \
	index_beginscan(heap, index, snapshot, nkeys, 0)
#define syncpool_report_other_origin(estate, leaf, old, stored, new) ((void) 0)
#define InitConflictIndexes(leaf) ((void) 0)
#define syncpool_wal_writer_latch() (ProcGlobal->walwriterLatch)
#define SYNCPOOL_ORIGINS_SETTING "max_replication_slots"
#define syncpool_max_origins max_replication_slots
#define syncpool_check_is_enforced(constraint) true
#define syncpool_class_set_visible(class, visible, frozen) \
	((class)->relallvisible = (int32) (visible))
#define syncpool_init_range_table(estate, parse) \
	ExecInitRangeTable(estate, (parse)->p_rtable, (parse)->p_rteperminfos)
#define syncpool_collation_is_c lc_collate_is_c
#define syncpool_prepare_sort_support(index, reverse, support) \
	PrepareSortSupportFromIndexRel(index, \
								   (reverse) ? BTGreaterStrategyNumber : BTLessStrategyNumber, \
								   support)
#define TupleDescCompactAttr TupleDescAttr
#define UpdateSubscriptionRelState(subid, relid, state, lsn, locked) \
	UpdateSubscriptionRelState(subid, relid, state, lsn)
#define logicalrep_workers_find(subid, only_running, acquire_lock) \
	logicalrep_workers_find(subid, only_running)
#endif

/* ---- Changed in 17 ---- */
#if PG_VERSION_NUM >= 170000
#define SYNCPOOL_HAS_INFINITE_INTERVALS true
#define syncpool_index_create(heap, name, info, columns, like, classes, class_options, options) \
	index_create(heap, name, InvalidOid, InvalidOid, InvalidOid, InvalidOid, info, columns, \
				 (like)->rd_rel->relam, (like)->rd_rel->reltablespace, (like)->rd_indcollation, \
				 classes, class_options, (like)->rd_indoption, NULL, options, \
				 INDEX_CREATE_SKIP_BUILD, 0, true, true, NULL)
#define syncpool_sub_failover(sub) ((sub)->failover)
#define syncpool_sub_needs_password(sub) ((sub)->passwordrequired && !(sub)->ownersuperuser)
#else
#define SYNCPOOL_HAS_INFINITE_INTERVALS false
#define AddSubscriptionRelState(subid, relid, state, lsn, retain_lock) \
	AddSubscriptionRelState(subid, relid, state, lsn)
#define syncpool_index_create(heap, name, info, columns, like, classes, class_options, options) \
	((info)->ii_OpclassOptions = (class_options), \
	 index_create(heap, name, InvalidOid, InvalidOid, InvalidOid, InvalidOid, info, columns, \
				  (like)->rd_rel->relam, (like)->rd_rel->reltablespace, (like)->rd_indcollation, \
				  classes, (like)->rd_indoption, options, INDEX_CREATE_SKIP_BUILD, 0, true, true, \
				  NULL))
#define index_insert_cleanup(index, info) ((void) 0)
#define reindex_index(stmt, index, skip_checks, persistence, params) \
	reindex_index(index, skip_checks, persistence, params)
#define syncpool_sub_failover(sub) false
#define WaitEventExtensionNew(name) ((void) (name), PG_WAIT_EXTENSION)
#define reindex_relation(stmt, relid, flags, params) reindex_relation(relid, flags, params)
#define LockHeldByMe(tag, mode, or_stronger) LockHeldByMe(tag, mode)
#define RestrictSearchPath() ((void) 0)

/*
 * Loops over a List that declare their variable.  The outer "for" runs once, for the sake of
 * its declaration.  The name of the state is the one that foreach_current_index() expects.
 */
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define syncpool_foreach_as(type, var, field, list) \
	for (ForEachState var##__state = {(list), -1}; var##__state.i == -1; var##__state.i = -2) \
		for (type var; ++var##__state.i < list_length(var##__state.l) && \
					   (var = var##__state.l->elements[var##__state.i].field, true);)
#define foreach_ptr(type, var, list) syncpool_foreach_as(type *, var, ptr_value, list)
/* NOLINTEND(bugprone-macro-parentheses) */
#define foreach_node foreach_ptr
#define foreach_oid(var, list) syncpool_foreach_as(Oid, var, oid_value, list)
#define foreach_int(var, list) syncpool_foreach_as(int, var, int_value, list)
#undef foreach_delete_current
#define foreach_delete_current(list, var) \
	((List *) (var##__state.l = list_delete_nth_cell(list, var##__state.i--)))
#endif

/* ---- Changed in 16 ---- */
#if PG_VERSION_NUM >= 160000
#include "utils/usercontext.h"

#define SYNCPOOL_HAS_APPLY_DISPATCH 1
#define syncpool_usable_index(entry) ((entry)->localindexoid)
#define syncpool_bulk_forget_growth(state) ((state)->already_extended_by = 0)
#define syncpool_updated_columns(estate) \
	(((RTEPermissionInfo *) linitial((estate)->es_rteperminfos))->updatedCols)
#define syncpool_recheck_init(state, estate) EvalPlanQualInit(state, estate, NULL, NIL, -1, NIL)
#define syncpool_copy_default(copy, i) ((copy)->defexprs[(copy)->defmap[i]])
#define syncpool_sub_origin(sub) ((const char *) (sub)->origin)
#define syncpool_sub_set_any_origin(sub) ((sub)->origin = "any")
#define syncpool_sub_run_as_owner(sub) ((sub)->runasowner)
#define syncpool_insert_index_entries(info, slot, estate) \
	ExecInsertIndexTuples(info, slot, estate, false, false, NULL, NIL, false)
#define syncpool_sub_password_required(sub) ((sub)->passwordrequired)
#define syncpool_sub_copies_binary(sub) ((sub)->binary)
#define syncpool_streaming_option(options) ((options)->proto.logical.streaming_str)
#else
#define SYNCPOOL_HAS_APPLY_DISPATCH 0
#define syncpool_usable_index(entry) InvalidOid
#define syncpool_bulk_forget_growth(state) ((void) (state))
#define syncpool_updated_columns(estate) (exec_rt_fetch(1, estate)->updatedCols)
#define syncpool_recheck_init(state, estate) EvalPlanQualInit(state, estate, NULL, NIL, -1)
#define syncpool_copy_default(copy, i) ((copy)->defexprs[i])
#define syncpool_sub_origin(sub) "any"
#define syncpool_sub_set_any_origin(sub) ((void) (sub))
#define syncpool_sub_run_as_owner(sub) true
#define syncpool_sub_password_required(sub) false
#define syncpool_sub_copies_binary(sub) false
#define syncpool_streaming_option(options) ((options)->proto.logical.streaming)

extern PGDLLEXPORT void _PG_init(void);

/* On 15 everything runs as the subscription's owner. */
typedef int UserContext;
#define SwitchToUntrustedUser(userid, context) ((void) (context))
#define RestoreUserContext(context) ((void) (context))

#define GetRelationIdentityOrPK(rel) \
	(OidIsValid(RelationGetReplicaIndex(rel)) ? RelationGetReplicaIndex(rel) : \
												RelationGetPrimaryKeyIndex(rel))
#define object_aclcheck(namespace_class, objectid, roleid, mode) \
	pg_namespace_aclcheck(objectid, roleid, mode)
#define syncpool_insert_index_entries(info, slot, estate) \
	ExecInsertIndexTuples(info, slot, estate, false, false, NULL, NIL)
#define member_can_set_role is_member_of_role
#define ApplyLauncherForgetWorkerStartTime(subid) ((void) (subid))
#define ExecuteTruncateGuts(rels, relids, logged, behavior, restart, as_owner) \
	((void) (as_owner), ExecuteTruncateGuts(rels, relids, logged, behavior, restart))
#define GetSubscriptionRelations(subid, not_ready) \
	((not_ready) ? GetSubscriptionNotReadyRelations(subid) : GetSubscriptionRelations(subid))
#define RelationSetNewRelfilenumber RelationSetNewRelfilenode
#define RelationAssumeNewRelfilelocator RelationAssumeNewRelfilenode
#define rd_firstRelfilelocatorSubid rd_firstRelfilenodeSubid
#define rd_newRelfilelocatorSubid rd_newRelfilenodeSubid
#define ExecGetRootToChildMap(info, estate) ((info)->ri_RootToPartitionMap)
#undef syncpool_init_range_table
#define syncpool_init_range_table(estate, parse) ExecInitRangeTable(estate, (parse)->p_rtable)

/* In src/server/extend15.c. */
extern void syncpool_zero_extend(SMgrRelation rel, ForkNumber fork, BlockNumber first, int count,
								 bool skip_sync);
#define smgrzeroextend syncpool_zero_extend

#define ReplicationOriginNameForLogicalRep(subid, relid, name, size) \
	(OidIsValid(relid) ? ReplicationOriginNameForTablesync(subid, relid, name, size) : \
						 (void) snprintf(name, size, "pg_%u", subid))
#define replorigin_session_setup(node, acquired_by) replorigin_session_setup(node)
#define object_ownercheck(classid, objectid, roleid) \
	((classid) == SubscriptionRelationId ? pg_subscription_ownercheck(objectid, roleid) : \
	 (classid) == RelationRelationId	 ? pg_class_ownercheck(objectid, roleid) : \
										   pg_extension_ownercheck(objectid, roleid))
#endif

#if PG_VERSION_NUM < 170000
/* Needs a transaction. */
#define syncpool_sub_needs_password(sub) \
	(syncpool_sub_password_required(sub) && !superuser_arg((sub)->owner))
#endif

/* Is this the process that would start core's table synchronization workers? */
static inline bool
syncpool_is_leader_apply_worker(const LogicalRepWorker *worker)
{
#if PG_VERSION_NUM >= 160000
	if (isParallelApplyWorker(worker))
		return false;
#endif
	return !OidIsValid(worker->relid);
}

/* Makes a private, zeroed entry pass for a table synchronization worker's. */
static inline void
syncpool_pose_as_tablesync(LogicalRepWorker *worker)
{
	worker->in_use = true;
#if PG_VERSION_NUM >= 160000
	worker->leader_pid = InvalidPid;
#endif
#if PG_VERSION_NUM >= 170000
	worker->type = WORKERTYPE_TABLESYNC;
#endif
}

#endif /* SYNCPOOL_COMPAT_H */
