/*
 * verdict.c
 *	  What a digest, taken at one cut, says about a table.
 *
 * "equal" needs every bucket to match at a cut that leaves no doubt about the
 * table (see cut.c).  That is proof, up to a collision of the sums.  It would
 * not do to look for a choice of doubtful transactions that makes the buckets
 * match, however often that is repeated.  The choice could make up for the very
 * row that is amiss: the subscriber lacks a row, and just after the snapshot the
 * publisher gives that row another key and inserts its twin under the old one.
 *
 * "different" is said only of a bucket that does not match and that no
 * doubtful transaction changed.  Its rows are the same whichever of them the
 * publisher saw, so a right table cannot give one.  That needs a cut that the
 * apply worker has passed, and no writer that may have been committing.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "base/stop_point.h"
#include "verify/differences.h"

#define TOO_BUSY \
	"the table changes too fast for its rows to be lined up, and the publisher could not make a temporary replication slot in time"

/* The detail is kept with the table. */
void
syncpool_compared_conclude(SyncpoolCompared *table, SyncpoolVerdict verdict, const char *format,
						   ...)
{
	MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(table));
	StringInfoData detail;
	int needed = 0;

	initStringInfo(&detail);
	do
	{
		va_list arguments;

		enlargeStringInfo(&detail, needed);
		va_start(arguments, format);
		needed = appendStringInfoVA(&detail, format, arguments);
		va_end(arguments);
	} while (needed > 0);

	table->verdict = verdict;
	table->detail = pstrdup(detail.data);
	pfree(detail.data);
	MemoryContextSwitchTo(caller);
}

/* Does the cut leave no doubt about the table?  If it does, the table stays pending. */
bool
syncpool_compared_is_clear(SyncpoolCompared *table, const SyncpoolCut *cut,
						   const SyncpoolDigest *digest)
{
	const SyncpoolRemoteWriter *writer = syncpool_cut_writer(cut, table->source.oid);

	table->in_doubt = (writer || syncpool_digest_total(digest).in_doubt) &&
					  SYNCPOOL_GUARD("verify-doubt");
	if (!table->in_doubt)
		return true;

	if (writer == NULL)
		syncpool_compared_conclude(table, SYNCPOOL_PENDING, TOO_BUSY);
	else if (writer->pid == 0)
		syncpool_compared_conclude(
			table, SYNCPOOL_PENDING,
			"a prepared transaction on the publisher may be committing a change to the table");
	else
		syncpool_compared_conclude(table, SYNCPOOL_PENDING,
								   "publisher process %d may be committing a change to the table",
								   writer->pid);
	return false;
}

static bool
lacks_rows(const SyncpoolDigest *digest)
{
	for (int i = 0; i < digest->nbuckets; i++)
	{
		const SyncpoolBucket *bucket = &digest->buckets[i];

		if (!bucket->in_doubt && bucket->publisher_rows > bucket->subscriber_rows)
			return true;
	}
	return false;
}

/*
 * With rows from elsewhere, or with deletions that are not published, a right
 * table has more than the publisher's.  It still has all of those.
 */
static bool
judge_mismatch(SyncpoolCompared *table, const SyncpoolDigest *digest, SyncpoolBucket total)
{
	const char *excuse = table->withheld ? table->withheld : table->shared;

	if (!table->gets_inserts || !table->gets_updates)
	{
		/* Under a row filter, an update is what brings a row in. */
		if (table->gets_inserts && table->source.filter == NULL && !total.in_doubt &&
			total.publisher_rows > total.subscriber_rows)
			syncpool_compared_conclude(table, SYNCPOOL_DIFFERENT, "the subscriber lacks rows");
		else
			syncpool_compared_conclude(table, SYNCPOOL_UNDECIDED, "the contents differ, but %s",
									   excuse);
		return false;
	}

	if (excuse && !lacks_rows(digest))
		syncpool_compared_conclude(table, SYNCPOOL_UNDECIDED,
								   "the subscriber has rows that the publisher lacks, but %s",
								   excuse);
	else
		syncpool_compared_conclude(table, SYNCPOOL_DIFFERENT, "the checksums differ");
	return true;
}

/* Gives the table its counts and verdict.  Returns whether single rows could tell more. */
bool
syncpool_compared_judge(SyncpoolCompared *table, const SyncpoolCut *cut,
						const SyncpoolDigest *digest)
{
	SyncpoolBucket total = syncpool_digest_total(digest);
	bool clear = syncpool_compared_is_clear(table, cut, digest);

	table->publisher_rows = total.publisher_rows;
	table->subscriber_rows = total.subscriber_rows;

	if (total.balance > 0 && cut->behind)
		syncpool_compared_conclude(
			table, SYNCPOOL_UNDECIDED,
			"the contents differ, but the apply worker is stopped or behind");
	else if (total.balance > 0 && syncpool_cut_writer(cut, table->source.oid) == NULL)
		return judge_mismatch(table, digest, total);
	else if (clear && table->uncompared)
		syncpool_compared_conclude(table, SYNCPOOL_UNDECIDED, "the other columns match, but %s",
								   table->uncompared);
	else if (clear)
	{
		table->verdict = SYNCPOOL_EQUAL;
		table->detail = NULL;
	}
	return false;
}
