/*
 * wal_writer.c
 *	  Having the WAL writer keep up with a bulk load.
 *
 * Between commits the WAL writer runs only every wal_writer_delay.  A load fills
 * the WAL buffers sooner than that, and must then write them, create segments
 * and wait for the disk itself.
 */
#include "postgres.h"

#include "executor/instrument.h"
#include "utils/timeout.h"
#include "utils/timestamp.h"

#include "compat.h"
#include "server/wal_writer.h"

/* The default of wal_writer_flush_after. */
#define PROMPT_BYTES (UINT64CONST(1024) * 1024)
#define PROMPT_INTERVAL_MS 10

void
syncpool_wal_writer_prompt(void)
{
	static volatile uint64 prompted_at = 0;
	Latch *latch = syncpool_wal_writer_latch();

	if (latch == NULL || pgWalUsage.wal_bytes - prompted_at < PROMPT_BYTES)
		return;
	prompted_at = pgWalUsage.wal_bytes;
	SetLatch(latch);
}

void
syncpool_wal_writer_keep_prompting(bool on)
{
	static TimeoutId timer = MAX_TIMEOUTS;

	if (timer == MAX_TIMEOUTS)
		timer = RegisterTimeout(USER_TIMEOUT, syncpool_wal_writer_prompt);
	if (on)
		enable_timeout_every(timer,
							 TimestampTzPlusMilliseconds(GetCurrentTimestamp(), PROMPT_INTERVAL_MS),
							 PROMPT_INTERVAL_MS);
	else
		disable_timeout(timer, false);
	syncpool_wal_writer_prompt();
}
