/*
 * queue.c
 *	  What a table's record says about its place in the queue.
 */
#include "postgres.h"

#include "access/xact.h"

#include "load/parts.h"
#include "sync/batch.h"

/* Lets the apply worker make the table ready before we take its time. */
#define ANALYZE_DELAY_MS 500

void
syncpool_item_update(SyncpoolItem *item, const SyncpoolRecord *record)
{
	bool tied = syncpool_record_has_position(record);

	item->key = (int16) (tied ? syncpool_slot_key(record->subid, NameStr(record->slot_name)) :
								SYNCPOOL_NO_KEY);
	item->alone |= (tied && item->key == SYNCPOOL_NO_KEY) || record->state == SYNCPOOL_STAGED;
	item->half_done = syncpool_record_is_copied(record);
	item->failing = record->failures > 0;
	item->priority = record->priority;
	item->bytes = Max(record->source_bytes, 0);
	if (item->bytes >= syncpool_large_bytes() && IsTransactionState())
		item->index_cost = syncpool_indexes_cost(record->relid, item->bytes);

	/* The table, an index, a TOAST table and its index. */
	item->locks = 4 * Max(record->source_relations, 1);

	/* A stage has as many, and a table that gets one tends to have more indexes. */
	if (syncpool_threshold_reached(syncpool_defer_indexes_threshold,
								   item->bytes / Max(record->source_relations, 1) *
									   SYNCPOOL_COUNTED_INDEXES))
		item->locks *= 4;

	if (record->state != SYNCPOOL_SYNCED)
		item->need = SYNCPOOL_NEED_SYNC;
	else
		item->need = record->needs_analyze ? SYNCPOOL_NEED_ANALYZE : SYNCPOOL_NEED_NOTHING;
	item->not_before = record->state == SYNCPOOL_SYNCED ? syncpool_after(ANALYZE_DELAY_MS) :
														  record->next_attempt_at;
}

void
syncpool_record_fail(SyncpoolRecord *record, char *message)
{
	record->failures++;
	record->last_error = message;
	record->next_attempt_at =
		syncpool_after(syncpool_backoff(wal_retrieve_retry_interval, record->failures));
}
