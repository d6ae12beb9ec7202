/*
 * driver.c
 *	  One batch from start to finish.
 *
 * Each step works on the tables that are in its state, and takes out of the
 * batch any that cannot go on.  What has become of them is written down once,
 * at the end.  docs/design.md argues why each row arrives exactly once.
 */
#include "postgres.h"

#include "base/stop_point.h"
#include "base/xact.h"
#include "sync/cutover.h"
#include "sync/repair.h"
#include "sync/rounds.h"
#include "sync/state.h"

static void
name_table(void *arg)
{
	const SyncpoolTable *table = ((SyncpoolBatch *) arg)->current;

	if (table)
		errcontext("syncing table \"%s.%s\" of subscription \"%s\"", table->source.nspname,
				   table->source.relname, MySubscription->name);
}

static void
sync_tables(void *arg)
{
	SyncpoolBatch *batch = arg;
	ErrorContextCallback context = {error_context_stack, name_table, batch};
	SyncpoolCutover cutover;

	/* 1. Claim the tables, and deal with what earlier attempts have left. */
	if (!syncpool_batch_claim(batch))
		return;
	error_context_stack = &context;
	syncpool_batch_resume(batch);
	syncpool_batch_start_over(batch);
	syncpool_batch_gate(batch);
	syncpool_batch_reopen_stage(batch);

	/* 2. Admit those that one snapshot can serve. */
	if (syncpool_batch_admit(batch))
	{
		/* 3. Copy or repair them.  A large table may leave after a round of that, and come back. */
		if (!syncpool_batch_repair(batch))
			syncpool_batch_copy(batch);
		syncpool_batch_commit_copies(batch);
	}

	/* 4. Catch up, and 5. cut over, until no table is left. */
	syncpool_cutover_init(&cutover, batch);
	while (syncpool_cutover_catch_up(&cutover))
		syncpool_cutover_try(&cutover);
	syncpool_cutover_end(&cutover);

	error_context_stack = context.previous;
}

void
syncpool_batch_run(void)
{
	static uint64 serial = 0;
	SyncpoolBatch batch = {
		.context = CurrentMemoryContext,
		.serial = ++serial,
		.kind = syncpool_me->ntables > 1 ? SYNCPOOL_SHARED_BATCH : SYNCPOOL_SINGLE_BATCH,
		.ntables = syncpool_me->ntables,
		.tables = palloc(syncpool_me->ntables * sizeof(SyncpoolTable)),
		.slot_name = syncpool_session.slot_name,
	};

	for (int i = 0; i < batch.ntables; i++)
		syncpool_table_init(&batch.tables[i], &syncpool_me->tables[i]);

	syncpool_batch_settle(&batch, syncpool_attempt(sync_tables, &batch));
	SYNCPOOL_STOP_SCOPE(NULL);
}
