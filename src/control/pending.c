/*
 * pending.c
 *	  What commands leave to be done when their transaction commits.
 *
 * Dropping a slot cannot be rolled back, so it is done last.  The pool is told
 * of a change after the commit but before the subscription's lock is released:
 * a worker that sees the change has then also been told.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "replication/walreceiver.h"
#include "utils/memutils.h"

#include "base/stop_point.h"
#include "compat.h"
#include "control/handover.h"
#include "pool/member.h"
#include "pool/request.h"
#include "publisher/slot.h"

/* The user is waiting, and is told which slots to drop if we give up. */
#define DROP_TIMEOUT_MS 10000

typedef struct Pending
{
	int nest_level;
	Oid subid;
	int flags;
	SyncpoolAddress address;
	List *slots;
} Pending;

/* In TopTransactionContext. */
static List *pending = NIL;

static Pending *
add_pending(void)
{
	Pending *entry = palloc0(sizeof(Pending));

	entry->nest_level = GetCurrentTransactionNestLevel();
	pending = lappend(pending, entry);
	return entry;
}

void
syncpool_request_at_commit(Oid subid, int flags)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
	Pending *entry = add_pending();

	entry->subid = subid;
	entry->flags = flags;
	MemoryContextSwitchTo(caller);
}

void
syncpool_drop_slots_at_commit(const SyncpoolAddress *address, List *slots)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
	Pending *entry = add_pending();

	entry->address = (SyncpoolAddress){
		.subname = pstrdup(address->subname),
		.conninfo = pstrdup(address->conninfo),
		.needs_password = address->needs_password,
		.timeout = wal_receiver_timeout > 0 ? Min(wal_receiver_timeout, DROP_TIMEOUT_MS) :
											  DROP_TIMEOUT_MS,
	};
	foreach_ptr(SyncpoolSlotRecord, slot, slots)
		entry->slots = lappend(entry->slots, memcpy(palloc(sizeof(SyncpoolSlotRecord)), slot,
													sizeof(SyncpoolSlotRecord)));
	MemoryContextSwitchTo(caller);
}

void
syncpool_warn_of_slots(List *slots, const char *why)
{
	foreach_ptr(SyncpoolSlotRecord, slot, slots)
	{
		const char *name = NameStr(slot->slot_name);

		ereport(WARNING, errmsg("could not drop replication slot \"%s\" on the publisher", name),
				why ? errdetail_internal("%s", why) : 0,
				errhint("If it exists, run SELECT pg_drop_replication_slot('%s') there.", name));
	}
}

static void
drop_slots(void *arg)
{
	Pending *entry = arg;
	SyncpoolConn *conn = syncpool_conn_open(&entry->address, entry->address.subname, false);

	/* A crash must not bring back a table that needs one of them. */
	syncpool_catalog_flush();

	for (; entry->slots != NIL; entry->slots = list_delete_first(entry->slots))
		syncpool_slot_drop(conn,
						   NameStr(((SyncpoolSlotRecord *) linitial(entry->slots))->slot_name), 0);
	syncpool_conn_close(conn);
}

/*
 * By now DROP SUBSCRIPTION has dropped the subscription's own slot, so nothing
 * may fail.  No subtransaction can begin here, and none is needed: talking to
 * the publisher takes no resource but memory.
 */
static void
drop_slots_or_warn(Pending *entry)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
	uint32 holdoff = InterruptHoldoffCount;

	PG_TRY();
	{
		drop_slots(entry);
	}
	PG_CATCH();
	{
		ErrorData *error;

		MemoryContextSwitchTo(TopTransactionContext);
		error = CopyErrorData();
		FlushErrorState();
		InterruptHoldoffCount = holdoff;
		syncpool_warn_of_slots(entry->slots, error->message);
	}
	PG_END_TRY();
	MemoryContextSwitchTo(caller);
}

static void
at_transaction_event(XactEvent event, void *arg)
{
	foreach_ptr(Pending, entry, pending)
	{
		if (event == XACT_EVENT_PRE_PREPARE && entry->slots != NIL)
			ereport(
				ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot PREPARE a transaction that drops replication slots of pg_syncpool"));
		else if (event == XACT_EVENT_PRE_COMMIT && entry->slots != NIL)
			drop_slots_or_warn(entry);
		else if (event == XACT_EVENT_COMMIT && OidIsValid(entry->subid))
			syncpool_request(entry->subid, entry->flags);

		/* A survey waits for the prepared transaction's lock, and sees its outcome. */
		if (event == XACT_EVENT_PREPARE && OidIsValid(entry->subid))
			syncpool_request(entry->subid, entry->flags & ~SYNCPOOL_REQUEST_STOP);
	}

	/* Snapshots see the commit by now, but it has kept its invalidations and locks. */
	if (event == XACT_EVENT_COMMIT && (pending != NIL || syncpool_me != NULL))
		SYNCPOOL_STOP_POINT(pending != NIL ? "after-command-commit" : "during-commit", NULL);
	if (event == XACT_EVENT_COMMIT || event == XACT_EVENT_ABORT || event == XACT_EVENT_PREPARE)
		pending = NIL;
}

static void
at_subtransaction_event(SubXactEvent event, SubTransactionId own, SubTransactionId parent,
						void *arg)
{
	foreach_ptr(Pending, entry, pending)
	{
		if (entry->nest_level < GetCurrentTransactionNestLevel())
			continue;
		if (event == SUBXACT_EVENT_COMMIT_SUB)
			entry->nest_level--;
		else if (event == SUBXACT_EVENT_ABORT_SUB)
			pending = foreach_delete_current(pending, entry);
	}
}

void
syncpool_pending_install(void)
{
	RegisterXactCallback(at_transaction_event, NULL);
	RegisterSubXactCallback(at_subtransaction_event, NULL);
}
