/*
 * intercept.c
 *	  Takes the changes that core would get wrong out of the apply worker's stream.
 *
 * We see each message before core does.  One that we apply ourselves, in the
 * worker's transaction, is changed in place into one that core ignores.
 *
 * That is not possible in a streamed transaction, which core applies later from a
 * file, or in another process.  If one has such a change, the worker makes way for
 * a successor that gets all transactions whole.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/heap.h"
#include "catalog/namespace.h"
#include "libpq/pqformat.h"
#include "nodes/makefuncs.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "apply/keyless.h"
#include "apply/row.h"
#include "apply/state.h"
#include "apply/worker.h"
#include "base/stop_point.h"
#include "base/system.h"
#include "base/xact.h"
#include "catalog/watches.h"
#include "compat.h"
#include "target/origin.h"
#include "target/table.h"
#include "target/truncate.h"

/* The transaction that is arriving whole. */
static XLogRecPtr final_lsn;
static TransactionId remote_xid;

/* The streamed transaction of which a piece is arriving, if any. */
static TransactionId piece_of = InvalidTransactionId;

/* The xids of those that have begun and not ended. */
static List *streamed = NIL;

/* The relations that streamed transactions have described, and whose tables may have no key. */
static List *keyless = NIL;

/*
 * A change that is published through a root follows the descriptions of the root and
 * then of its partition, if it is the first from there.
 */
static LogicalRepRelId last_described = InvalidOid;
static Oid partition = InvalidOid;

/* A relation that a streamed transaction has described. */
typedef struct Described
{
	NameData nspname;
	NameData relname;
	TransactionId xid;
	Oid partition; /* from which a change has come through it */
} Described;

/* The last two, and those with a partition whose transactions have not ended. */
static Described described[2];
static List *roots = NIL;

/* Is the message at hand an INSERT that lacks large values? */
static bool lacks_values = false;

/*
 * The relations for which values have been fetched in this transaction, and whether
 * the message at hand changes a key in one: then they may have been another row's.
 */
static List *fetched_for = NIL;
static bool moves_key = false;

typedef struct Change
{
	int type;
	const LogicalRepRelation *relation;
} Change;

/* Waits for no lock, as a parallel apply worker may have it and be waiting for us. */
static bool
has_key(const LogicalRepRelation *remote)
{
	bool own_transaction = !IsTransactionState();
	bool found = false;
	Relation rel;
	Oid relid;

	if (own_transaction)
		syncpool_xact_begin();
	relid = RangeVarGetRelid(makeRangeVar(remote->nspname, remote->relname, -1), NoLock, true);
	if (OidIsValid(relid) && ConditionalLockRelationOid(relid, AccessShareLock))
	{
		if ((rel = try_table_open(relid, NoLock)) != NULL)
		{
			found = OidIsValid(GetRelationIdentityOrPK(rel));
			table_close(rel, NoLock);
		}
		UnlockRelationOid(relid, AccessShareLock);
	}
	if (own_transaction)
		syncpool_xact_commit();
	return found;
}

/* After an error we trust no key: the failing transaction may drop it, or not send it. */
static void
note_streamed_relation(const LogicalRepRelation *remote)
{
	bool lacks_key = remote->replident == REPLICA_IDENTITY_FULL &&
					 (syncpool_apply_state_error_code() != 0 || !has_key(remote));
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

	if (lacks_key)
		keyless = list_append_unique_oid(keyless, remote->remoteid);
	MemoryContextSwitchTo(caller);

	last_described = remote->remoteid;
	described[0] = described[1];
	namestrcpy(&described[1].nspname, remote->nspname);
	namestrcpy(&described[1].relname, remote->relname);
}

/* Reads which relation a row's change is for, and sets "partition". */
static LogicalRepRelId
read_relation(StringInfo message)
{
	LogicalRepRelId remoteid = pq_getmsgint(message, sizeof(Oid));

	partition = last_described == remoteid ? InvalidOid : last_described;
	last_described = InvalidOid;
	return remoteid;
}

/*
 * For a change in a streamed transaction.  Notes its partition, and says whether we would
 * have to apply it.
 */
static SyncpoolInterest
inspect_streamed_row(int type, StringInfo message)
{
	LogicalRepRelId remoteid;

	(void) pq_getmsgint(message, sizeof(TransactionId));
	remoteid = read_relation(message);
	if (OidIsValid(partition))
	{
		MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);
		Described *root = palloc(sizeof(Described));

		*root = (Described){described[0].nspname, described[0].relname, piece_of, partition};
		roots = lappend(roots, root);
		MemoryContextSwitchTo(caller);
	}

	(void) pq_getmsgbyte(message);
	if (type == LOGICAL_REP_MSG_INSERT ? syncpool_toast_is_lacking(*message) :
										 list_member_oid(keyless, remoteid))
		return SYNCPOOL_WANTED_WHOLE;
	return SYNCPOOL_NOT_WANTED;
}

/*
 * Tells the watcher of a streamed transaction's partitions, unless it has aborted.  That
 * takes a transaction of our own, which goes first: a note too many is harmless.
 */
static void
end_streamed(TransactionId xid, bool aborted)
{
	bool began = false;

	streamed = list_delete_oid(streamed, xid);
	foreach_ptr(Described, root, roots)
	{
		if (root->xid != xid)
			continue;
		if (!aborted)
		{
			SyncpoolWatchRecord record = {.kind = SYNCPOOL_NOTE_PARTITION,
										  .at = (int64) ((uint64) xid << 32 | root->partition)};

			if (!began)
				syncpool_xact_begin();
			began = true;
			record.relid =
				RangeVarGetRelid(makeRangeVar(NameStr(root->nspname), NameStr(root->relname), -1),
								 NoLock, true);
			if (syncpool_state_is_synced(syncpool_rel_state(MySubscription->oid, record.relid)))
				syncpool_watch_record_add(MySubscription->oid, &record);
		}
		roots = foreach_delete_current(roots, root);
		pfree(root);
	}
	if (began)
		syncpool_xact_commit();
}

/* The cursor is past the type. */
static SyncpoolInterest
inspect_streamed(int type, StringInfo message)
{
	if (type == LOGICAL_REP_MSG_STREAM_STOP)
		piece_of = InvalidTransactionId;
	else if (type == LOGICAL_REP_MSG_RELATION)
	{
		(void) pq_getmsgint(message, sizeof(TransactionId));
		note_streamed_relation(logicalrep_read_rel(message));
	}
	else if (type == LOGICAL_REP_MSG_INSERT || type == LOGICAL_REP_MSG_UPDATE ||
			 type == LOGICAL_REP_MSG_DELETE)
		return inspect_streamed_row(type, message);
	else if (type == LOGICAL_REP_MSG_TRUNCATE)
	{
		last_described = InvalidOid;

		/* It may have failed before, unless a parallel worker has merely met a syncing table. */
		if (syncpool_apply_state_error_code() != 0 &&
			syncpool_apply_state_error_code() != ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE)
			return SYNCPOOL_WANTED_WHOLE;
	}
	return SYNCPOOL_NOT_WANTED;
}

/*
 * For a change in a whole transaction.  Returns whether syncpool_intercept_apply() has to
 * see it, and sets the variables that tell why.
 */
static bool
inspect_row(int type, StringInfo message)
{
	LogicalRepRelId remoteid = read_relation(message);

	/* An old key is marked K, an old row under REPLICA IDENTITY FULL O, and a new row N. */
	int marker = pq_getmsgbyte(message);

	lacks_values = type == LOGICAL_REP_MSG_INSERT && syncpool_toast_is_lacking(*message);
	moves_key = type == LOGICAL_REP_MSG_UPDATE && marker == 'K' &&
				list_member_oid(fetched_for, remoteid);
	if (lacks_values || moves_key)
	{
		MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

		fetched_for = lacks_values ? list_append_unique_oid(fetched_for, remoteid) :
									 list_delete_oid(fetched_for, remoteid);
		MemoryContextSwitchTo(caller);
		return true;
	}
	return OidIsValid(partition) || marker == 'O' ||
		   (type == LOGICAL_REP_MSG_INSERT && syncpool_keyless_tracks(remoteid));
}

SyncpoolInterest
syncpool_intercept_inspect(StringInfoData message)
{
	int type = pq_getmsgbyte(&message);
	bool wanted = false;
	TransactionId xid;
	MemoryContext caller;

	if (TransactionIdIsValid(piece_of))
		return inspect_streamed(type, &message);

	switch (type)
	{
		case LOGICAL_REP_MSG_STREAM_START:
			piece_of = pq_getmsgint(&message, sizeof(TransactionId));
			caller = MemoryContextSwitchTo(TopMemoryContext);
			streamed = list_append_unique_oid(streamed, piece_of);
			MemoryContextSwitchTo(caller);
			break;
		case LOGICAL_REP_MSG_STREAM_COMMIT:
			end_streamed(pq_getmsgint(&message, sizeof(TransactionId)), false);
			break;
		case LOGICAL_REP_MSG_STREAM_PREPARE:
			/* First come flags, two positions and a time. */
			(void) pq_getmsgbytes(&message, 1 + 3 * 8);
			end_streamed(pq_getmsgint(&message, sizeof(TransactionId)), false);
			break;
		case LOGICAL_REP_MSG_STREAM_ABORT:
			xid = pq_getmsgint(&message, sizeof(TransactionId));

			/*
			 * A publisher on 18 can send this for a subtransaction of one that it has not
			 * streamed, even if streaming is off.  Core would fail on it, or crash.  The
			 * second xid is the subtransaction's, or the same.
			 */
			if (!list_member_oid(streamed, xid))
				message.data[message.cursor - sizeof(TransactionId) - 1] = LOGICAL_REP_MSG_MESSAGE;
			else if (xid == pq_getmsgint(&message, sizeof(TransactionId)))
				end_streamed(xid, true);
			break;
		case LOGICAL_REP_MSG_BEGIN:
		case LOGICAL_REP_MSG_BEGIN_PREPARE:
			list_free(fetched_for);
			fetched_for = NIL;

			/* In between are a time and, for a prepare, another position. */
			final_lsn = pq_getmsgint64(&message);
			(void) pq_getmsgbytes(&message, type == LOGICAL_REP_MSG_BEGIN ? 8 : 16);
			remote_xid = pq_getmsgint(&message, sizeof(TransactionId));
			break;
		case LOGICAL_REP_MSG_RELATION:
			last_described = pq_getmsgint(&message, sizeof(Oid));
			break;
		case LOGICAL_REP_MSG_TRUNCATE:
			last_described = InvalidOid;
			wanted = SYNCPOOL_GUARD("partial-truncate");
			break;
		case LOGICAL_REP_MSG_INSERT:
		case LOGICAL_REP_MSG_UPDATE:
		case LOGICAL_REP_MSG_DELETE:
			wanted = inspect_row(type, &message);
			break;
		default:
			break;
	}
	return wanted && in_remote_transaction ? SYNCPOOL_WANTED : SYNCPOOL_NOT_WANTED;
}

/* Is the apply worker to apply this transaction to the table, which is open? */
static bool
applies_to(const LogicalRepRelMapEntry *entry)
{
	return entry->state == SUBREL_STATE_READY ||
		   (entry->state == SUBREL_STATE_SYNCDONE && entry->statelsn <= final_lsn);
}

/* As core words it.  A user needs the position for ALTER SUBSCRIPTION ... SKIP. */
static void
name_change(void *arg)
{
	const Change *change = arg;

	errcontext("processing remote data for replication origin \"%s\" during message type \"%s\"%s"
			   " in transaction %u, finished at %X/%X",
			   syncpool_apply_origin(MySubscription->oid), logicalrep_message_type(change->type),
			   change->relation ? psprintf(" for replication target relation \"%s.%s\"",
										   change->relation->nspname, change->relation->relname) :
								  "",
			   remote_xid, LSN_FORMAT_ARGS(final_lsn));
}

/* Leaves a note for the watcher. */
static void
note(const LogicalRepRelMapEntry *entry, SyncpoolWatchKind kind, int64 at, const char *cause)
{
	PushActiveSnapshot(GetTransactionSnapshot());
	syncpool_watch_record_add(MySubscription->oid,
							  &(SyncpoolWatchRecord){entry->localreloid, kind, at, .cause = cause});
	PopActiveSnapshot();
}

/* These two get the message past its type, and return whether they have applied it. */
static bool
apply_row(Change *change, StringInfo body)
{
	StringInfoData message = *body;
	LogicalRepRelMapEntry *entry = logicalrep_rel_open(pq_getmsgint(body, sizeof(Oid)),
													   RowExclusiveLock);
	bool ours = applies_to(entry) && (lacks_values || syncpool_row_is_keyless(entry));

	change->relation = &entry->remoterel;
	message.cursor--;
	if (applies_to(entry) && OidIsValid(partition))
		note(entry, SYNCPOOL_NOTE_PARTITION, (int64) ((uint64) remote_xid << 32 | partition), NULL);
	if (applies_to(entry) &&
		(moves_key || (lacks_values && !syncpool_toast_complete(entry, &message, remote_xid))))
		note(entry, SYNCPOOL_NOTE_DOUBT, (int64) final_lsn,
			 "a row has entered its row filter without its large values");
	if (ours)
		syncpool_row_apply(entry, &message);
	logicalrep_rel_close(entry, applies_to(entry) ? NoLock : RowExclusiveLock);
	return ours;
}

/* Is this a partitioned table of which no leaf is outside the list? */
static bool
has_only_leaves_in(Oid relid, List *members)
{
	foreach_oid(member, syncpool_table_tree(relid, AccessShareLock))
	{
		if (get_rel_relkind(member) != RELKIND_PARTITIONED_TABLE &&
			!list_member_oid(members, member))
			return false;
	}
	return true;
}

/*
 * A publication of leaves does not name their roots, whose foreign keys then stand in
 * the way.  Adds those to the list.  Returns whether another table refers to one in it.
 */
static bool
add_referring_roots(List **relids)
{
	List *members = NIL;
	bool others = false;

	/* These will be truncated, and to upgrade a weaker lock could deadlock. */
	foreach_oid(relid, *relids)
		members = list_concat(members, syncpool_table_tree(relid, AccessExclusiveLock));
	foreach_oid(referring, heap_truncate_find_FKs(members))
	{
		if (has_only_leaves_in(referring, members))
			*relids = lappend_oid(*relids, referring);
		else
			others = true;
	}
	return others;
}

/*
 * Core takes AccessExclusiveLock on each table of a TRUNCATE before it looks at its
 * state, and so waits for the end of any copy.  It then truncates the ready tables
 * alone, which fails for good if one of the others has a foreign key to them.  So it
 * does if the publisher has cascaded to a table that is not published, whose rows we
 * leave alone.  As for any other change, our weaker lock orders us against a cutover.
 */
static bool
apply_truncate(StringInfo body)
{
	bool cascade;
	bool restart_sequences;
	List *remoteids = logicalrep_read_truncate(body, &cascade, &restart_sequences);
	List *relids = NIL;
	bool needed;

	foreach_oid(remoteid, remoteids)
	{
		LogicalRepRelMapEntry *entry = logicalrep_rel_open(remoteid, RowExclusiveLock);

		if (applies_to(entry))
			relids = lappend_oid(relids, entry->localreloid);
		logicalrep_rel_close(entry, RowExclusiveLock);
	}
	needed = list_length(relids) < list_length(remoteids);
	needed |= add_referring_roots(&relids) && cascade;
	if (!needed && list_length(relids) == list_length(remoteids))
		return false;

	SetCurrentStatementStartTimestamp();
	PushActiveSnapshot(GetTransactionSnapshot());
	syncpool_tables_truncate(relids, restart_sequences, !syncpool_sub_run_as_owner(MySubscription));
	PopActiveSnapshot();
	CommandCounterIncrement();
	return true;
}

void
syncpool_intercept_apply(StringInfoData message)
{
	char *type = message.data + message.cursor;
	Change change = {.type = pq_getmsgbyte(&message)};
	ErrorContextCallback context = {error_context_stack, name_change, &change};

	error_context_stack = &context;
	if (change.type == LOGICAL_REP_MSG_TRUNCATE ? apply_truncate(&message) :
												  apply_row(&change, &message))
		*type = LOGICAL_REP_MSG_MESSAGE;
	error_context_stack = context.previous;
}

bool
syncpool_intercept_expects_truncate(void)
{
	List *tables = GetSubscriptionRelations(MySubscription->oid, false);
	List *ready = NIL;

	foreach_ptr(const SubscriptionRelState, table, tables)
	{
		if (table->state == SUBREL_STATE_READY)
			ready = lappend_oid(ready, table->relid);
	}
	return ready != NIL && list_length(ready) < list_length(tables) &&
		   heap_truncate_find_FKs(ready) != NIL;
}
