/*
 * input.c
 *	  The rows of a COPY, routed and checked, for a caller that stores them itself.
 */
#include "postgres.h"

#include "commands/copyfrom_internal.h"
#include "commands/progress.h"
#include "executor/executor.h"
#include "pgstat.h"

#include "load/input.h"
#include "load/reader.h"

#define ROWS_BETWEEN_REPORTS 1024

void
syncpool_input_begin(SyncpoolInput *input, const SyncpoolLoad *load, CopyFromState copy,
					 Relation rel)
{
	*input = (SyncpoolInput){
		.copy = copy,
		.decoder = load->direct && load->binary ? syncpool_decoder_create(copy) : NULL,
		.context = CurrentMemoryContext,
		.callback = {error_context_stack, CopyFromErrorCallback, copy},
	};
	syncpool_router_begin(&input->router, rel);
	error_context_stack = &input->callback;
}

static bool
decode_next(const SyncpoolInput *input, ExprContext *context, TupleTableSlot *slot)
{
	int length;
	char *message = syncpool_reader_message(&length);

	if (message == NULL)
		return false;
	input->copy->bytes_processed += length;
	if (syncpool_decode_row(input->decoder, message, length, context, slot->tts_values,
							slot->tts_isnull))
		return true;
	if (syncpool_reader_message(&length) != NULL)
		ereport(ERROR, errcode(ERRCODE_BAD_COPY_FILE_FORMAT),
				errmsg("received copy data after EOF marker"));
	return false;
}

TupleTableSlot *
syncpool_input_next(SyncpoolInput *input)
{
	ExprContext *context = GetPerTupleExprContext(input->router.estate);
	TupleTableSlot *slot = ExecClearTuple(input->router.slot);
	bool found;

	CHECK_FOR_INTERRUPTS();
	if (input->rows % ROWS_BETWEEN_REPORTS == 0)
	{
		pgstat_progress_update_param(PROGRESS_COPY_TUPLES_PROCESSED, input->rows);
		pgstat_progress_update_param(PROGRESS_COPY_BYTES_PROCESSED,
									 (int64) input->copy->bytes_processed);
	}

	ResetExprContext(context);
	MemoryContextSwitchTo(context->ecxt_per_tuple_memory);
	found = input->decoder ? decode_next(input, context, slot) :
							 NextCopyFrom(input->copy, context, slot->tts_values, slot->tts_isnull);

	/* Routing sets up each partition in the current context. */
	MemoryContextSwitchTo(input->context);
	if (!found)
		return NULL;
	ExecStoreVirtualTuple(slot);
	slot = syncpool_router_route(&input->router);

	MemoryContextSwitchTo(context->ecxt_per_tuple_memory);
	input->rows++;
	return slot;
}

void
syncpool_input_end(SyncpoolInput *input)
{
	error_context_stack = input->callback.previous;
	syncpool_router_end(&input->router);
}
