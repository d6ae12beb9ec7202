/*
 * worker.c
 *	  Hooks into core's leader apply worker, which offers none.
 *
 * A transaction callback finds the worker's start, and the commits that make
 * tables ready.  The worker reaches the publisher through the function table
 * WalReceiverFunctions, some entries of which we replace in that process.  The
 * other files of this folder are reached from here.
 *
 * The worker starts synchronization workers while it has fewer than
 * max_sync_workers_per_subscription.  For a pooled subscription we set that to
 * zero, in a way that a reload does not undo.  It still makes SYNCDONE tables
 * READY.
 */
#include "postgres.h"

#include "access/xact.h"
#include "storage/ipc.h"
#include "storage/lmgr.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "apply/applier.h"
#include "apply/keyless.h"
#include "apply/watcher_launch.h"
#include "apply/missed.h"
#include "apply/notes.h"
#include "apply/state.h"
#include "apply/worker.h"
#include "base/settings.h"
#include "base/stop_point.h"
#include "base/wait.h"
#include "base/xact.h"
#include "catalog/records.h"
#include "compat.h"
#include "pool/origins.h"
#include "pool/member.h"

/* What precedes the pgoutput message in XLogData: a byte, two positions and a time. */
#define XLOG_DATA_HEADER (1 + 3 * 8)

/* A standby status update: a byte, three positions, a time and a flag. */
#define STATUS_SIZE (1 + 4 * 8 + 1)
#define KEEPALIVE_INTERVAL_MS 100
#define STATUS_INTERVAL_MS 250

static bool (*choose_sync)(void);
static bool pooled = false;
static WalReceiverFunctionsType core_functions;

/* Set while large transactions come whole because of a TRUNCATE that may be among them. */
static bool truncate_expected = false;
static bool tables_made_ready = false;

/* Set once core's relation map has two entries for one local table. */
static bool name_has_passed = false;

/* For what we make of one message. */
static MemoryContext message_context;

/* A message that has been received, and is to be handed over next. */
static StringInfoData held;

static char last_status[STATUS_SIZE] = {'r'};

/*
 * We cannot step in for a TRUNCATE in a streamed transaction.  If one fails, it
 * comes whole to the worker's successor.
 */
static bool
start_streaming(WalReceiverConn *conn, const WalRcvStreamOptions *given)
{
	WalRcvStreamOptions options = *given;

	syncpool_override_for_stream();

	syncpool_xact_begin();
	LockSharedObject(SubscriptionRelationId, MySubscription->oid, 0, AccessShareLock);
	syncpool_applier_announce_stream(
		(SyncpoolStreamStart){options.startpoint,
							  syncpool_failover_check(conn, options.startpoint)});
	syncpool_watcher_begin();
	truncate_expected = syncpool_streaming_option(&options) &&
						syncpool_intercept_expects_truncate();
	syncpool_xact_commit();

	/* The worker will confirm its origin, whose last commits its predecessor may not have flushed.
	 */
	if (SYNCPOOL_GUARD("flush-at-start"))
		syncpool_catalog_flush();

	if (truncate_expected || syncpool_apply_state_wants_whole(options.startpoint))
		syncpool_streaming_option(&options) = 0;
	return (core_functions.walrcv_startstreaming)(conn, &options);
}

static void
restart(const char *why)
{
	ereport(LOG, errmsg("apply worker for subscription \"%s\" will restart %s",
						MySubscription->name, why));

	/* Before 16.9, the abort of an open transaction would advance the origin. */
	replorigin_session_origin = InvalidRepOriginId;
	ApplyLauncherForgetWorkerStartTime(MySubscription->oid);
	proc_exit(0);
}

/* Exits if streaming need not be suspended any longer.  Between transactions. */
static void
resume_streaming(void)
{
	bool needed;

	syncpool_xact_begin();
	needed = syncpool_intercept_expects_truncate();
	syncpool_xact_commit();
	tables_made_ready = false;
	if (!needed)
		restart("so that it can stream transactions");
}

/* Exits if a sync is under way, as we must not hand a table to such a map. */
static void
renew_relation_map(void)
{
	bool syncing;

	syncpool_xact_begin();
	syncing = GetSubscriptionRelations(MySubscription->oid, true) != NIL;
	syncpool_xact_commit();
	name_has_passed = false;
	if (syncing)
		restart("because a table was replaced on the publisher");
}

/* The origin moves only in a commit, and a commit needs an xid. */
static void
restart_from_here(void)
{
	syncpool_xact_begin();
	(void) GetTopTransactionId();
	replorigin_session_origin_lsn = Max(replorigin_session_origin_lsn,
										MyLogicalRepWorker->last_lsn);
	syncpool_xact_commit();
	restart("because a partitioned table was renamed or moved on the publisher");
}

/* Exits if the worker of a pooled subscription has to make way for a new one. */
static void
consider_restart(void)
{
	if (in_remote_transaction)
		return;
	if (truncate_expected && tables_made_ready)
		resume_streaming();
	if (name_has_passed)
		renew_relation_map();
	if (!IsTransactionState() && syncpool_applier_must_restart(MyLogicalRepWorker->last_lsn))
		restart_from_here();
	syncpool_watcher_tick();
}

/*
 * Holds a message back, and gives core a TRUNCATE of no tables in its place.  For
 * that, core begins the local transaction and checks the subscription as it does for
 * any change, unless it is skipping the publisher's transaction.
 */
static int
hold_back(StringInfoData message, char **buffer)
{
	static char truncate[XLOG_DATA_HEADER + 1 + sizeof(int32) + 1];

	held = message;
	memcpy(truncate, message.data, XLOG_DATA_HEADER);
	truncate[XLOG_DATA_HEADER] = LOGICAL_REP_MSG_TRUNCATE;
	*buffer = truncate;
	return sizeof(truncate);
}

/* Returns the length of what core is to get in *buffer. */
static int
pass_on(StringInfoData message, char **buffer)
{
	SyncpoolInterest interest = SYNCPOOL_WANTED;
	bool was_held = message.data == held.data;

	held.data = NULL;
	*buffer = message.data;
	if (!was_held)
	{
		name_has_passed |= syncpool_apply_name_has_passed(message);
		interest = syncpool_intercept_inspect(message);
	}

	if (interest == SYNCPOOL_WANTED_WHOLE)
	{
		syncpool_apply_state_want_whole(replorigin_session_get_progress(false));
		restart("so that it gets transactions whole, as one has a change that cannot be streamed");
	}
	if (interest == SYNCPOOL_WANTED && IsTransactionState())
		syncpool_intercept_apply(message);
	else if (interest == SYNCPOOL_WANTED && !was_held)
		return hold_back(message, buffer);
	return message.len;
}

/*
 * verify() waits to hear how far the WAL sender has got, which an idle one of
 * PostgreSQL 12 may not say for many seconds unless it is asked.
 */
static void
ask_for_keepalive(WalReceiverConn *conn)
{
	static TimestampTz due = 0;
	char status[STATUS_SIZE];

	if (syncpool_until(due) > 0)
		return;
	due = syncpool_after(KEEPALIVE_INTERVAL_MS);
	memcpy(status, last_status, STATUS_SIZE - 1);
	status[STATUS_SIZE - 1] = true;
	(core_functions.walrcv_send)(conn, status, STATUS_SIZE);
}

/* Stands in for walrcv_receive().  Returns the message that was held back, or else the next. */
static int
receive(WalReceiverConn *conn, char **buffer, pgsocket *socket)
{
	StringInfoData message = held;
	MemoryContext caller;
	int length;

	if (message.data == NULL)
	{
		syncpool_apply_state_before_receive();
		if (pooled)
			consider_restart();
		length = (core_functions.walrcv_receive)(conn, buffer, socket);
		syncpool_apply_state_received(*buffer, length);
		if (length == 0 && syncpool_notes_are_wanted())
			ask_for_keepalive(conn);
		if (length <= XLOG_DATA_HEADER || **buffer != 'w')
			return length;
		message = (StringInfoData){.data = *buffer, .len = length, .cursor = XLOG_DATA_HEADER};
		syncpool_notes_write(message);
		if (!pooled)
			return length;
	}

	/* Not sooner: at the level that this sets, core reports its connection string. */
	syncpool_missed_listen();

	caller = MemoryContextSwitchTo(message_context);
	length = pass_on(message, buffer);
	MemoryContextSwitchTo(caller);
	MemoryContextReset(message_context);
	return length;
}

static void
send_status(WalReceiverConn *conn, const char *buffer, int length)
{
	if (length == STATUS_SIZE && buffer[0] == 'r')
		memcpy(last_status, buffer, STATUS_SIZE - 1);
	(core_functions.walrcv_send)(conn, buffer, length);
}

/* Repeats the worker's last status update, so that a busy worker is not taken for dead. */
static void
heartbeat(void *arg)
{
	static TimestampTz due = 0;

	if (syncpool_until(due) > 0)
		return;
	due = syncpool_after(STATUS_INTERVAL_MS);
	(core_functions.walrcv_send)(LogRepWorkerWalRcvConn, last_status, STATUS_SIZE);
}

/* The worker has loaded libpqwalreceiver by now, and has not connected yet. */
static void
replace_functions(void)
{
	static WalReceiverFunctionsType ours;

	ours = core_functions = *WalReceiverFunctions;
	ours.walrcv_receive = receive;
	ours.walrcv_send = send_status;
	if (pooled)
	{
		ours.walrcv_startstreaming = start_streaming;
		syncpool_keyless_hooks.heartbeat = heartbeat;
		message_context = AllocSetContextCreate(TopMemoryContext, "syncpool message",
												ALLOCSET_DEFAULT_SIZES);
	}
	WalReceiverFunctions = &ours;
}

static bool
has_synced_tables(void)
{
	foreach_ptr(SubscriptionRelState, table, GetSubscriptionRelations(MySubscription->oid, true))
	{
		if (table->state == SUBREL_STATE_SYNCDONE)
			return true;
	}
	return false;
}

/* Returns whether it may meet tables that the pool has synced, as it can after a handover too. */
static bool
start_up(void)
{
	syncpool_apply_state_attach();
	SYNCPOOL_STOP_POINT("before-announce", NULL);

	/* Minor releases before November 2025 have not taken this themselves. */
	LockSharedObject(SubscriptionRelationId, MySubscription->oid, 0, AccessShareLock);
	PushActiveSnapshot(GetTransactionSnapshot());
	syncpool_applier_announce();
	syncpool_origins_await(MySubscription->oid);
	pooled = choose_sync();
	PopActiveSnapshot();

	if (pooled)
		SetConfigOption("max_sync_workers_per_subscription", "0", PGC_SIGHUP, PGC_S_OVERRIDE);
	replace_functions();
	return pooled || has_synced_tables();
}

static void
start_up_parallel(void)
{
	PushActiveSnapshot(GetTransactionSnapshot());
	if (syncpool_is_pooled(MySubscription->oid))
		syncpool_missed_listen();
	PopActiveSnapshot();
}

/* Between the publisher's transactions, the worker writes to this catalog for nothing else. */
static bool
is_making_tables_ready(void)
{
	LOCKTAG tag;

	SET_LOCKTAG_RELATION(tag, MyDatabaseId, SubscriptionRelRelationId);
	return !in_remote_transaction && LockHeldByMe(&tag, RowExclusiveLock, false);
}

/*
 * A READY table gets whatever the stream brings, so the stream must never again
 * start before the cutover.  The slot does not ensure that: it can go back when
 * the publisher restarts.  Nor does the origin, which skipped changes have not
 * moved.  So this commit moves it to where the worker has got.
 */
static void
commit_position(void)
{
	if (SYNCPOOL_GUARD("ready-position"))
		replorigin_session_origin_lsn = Max(replorigin_session_origin_lsn,
											MyLogicalRepWorker->last_lsn);
}

/*
 * The first commit with MySubscription set is that of the transaction in which
 * the worker has locked and read its subscription.
 */
static void
at_transaction_event(XactEvent event, void *arg)
{
	static bool started = false;
	static bool follows_pool = false;

	if (event != XACT_EVENT_PRE_COMMIT || MySubscription == NULL || MyLogicalRepWorker == NULL ||
		syncpool_me != NULL || OidIsValid(MyLogicalRepWorker->relid))
		return;

	if (!started)
	{
		started = true;
		if (syncpool_is_leader_apply_worker(MyLogicalRepWorker))
			follows_pool = start_up();
		else
			start_up_parallel();
	}
	else if (follows_pool && is_making_tables_ready())
	{
		commit_position();
		tables_made_ready = true;
	}
}

void
syncpool_apply_worker_install(bool (*is_pooled)(void))
{
	choose_sync = is_pooled;
	syncpool_apply_state_install();
	RegisterXactCallback(at_transaction_event, NULL);
}
