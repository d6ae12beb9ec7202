/*
 * pass.c
 *	  Reads a table once on both servers, in as many processes as may help.
 *
 * Sums can be added up in any order, so each side's table is cut into ranges of
 * blocks that have nothing to do with the other's.  A "lane" is a process with
 * its own session on the publisher, all under one snapshot.  It asks for the
 * publisher's next range, and reads local ones until the answer comes.  The
 * caller is the first lane, and parallel workers are the others.
 */
#include "postgres.h"

#include "access/parallel.h"
#include "access/xact.h"
#include "mb/pg_wchar.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "base/settings.h"
#include "base/stop_point.h"
#include "compat.h"
#include "pool/state.h"
#include "publisher/planning.h"
#include "publisher/quote.h"
#include "verify/pass.h"

#define LOCAL_RANGE_BLOCKS 512

/* Each range of the publisher's costs a reply with a row for each bucket. */
#define RANGES_PER_LANE 4
#define MIN_RANGE_BYTES (2 * 1024 * 1024)
#define MAX_RANGE_BYTES (1024 * 1024 * 1024)
#define RANGES_PER_SECOND_OF_RATE 4

#define RATE_CHECK_MS 250

PGDLLEXPORT void syncpool_lane_main(dsm_segment *segment, shm_toc *toc);

/* The pieces of a pass.  Each is shared under its number. */
typedef enum Piece
{
	PIECE_PASS,
	PIECE_LAYOUT,
	PIECE_LEAVES,
	PIECE_COMMITS,
	PIECE_ENDINGS,
	PIECE_HEAD,
	PIECE_TAIL,
	PIECE_BUCKETS, /* a set for each parallel worker */
	PIECE_COUNT
} Piece;

typedef struct LeafRanges
{
	SyncpoolLeaf leaf;
	BlockNumber blocks;
	uint64 first_range; /* counting those of the leaves before it */
} LeafRanges;

/* What the lanes have in common.  Has no pointers. */
typedef struct Pass
{
	Oid subid;
	char snapshot_name[NAMEDATALEN];
	char lock[6 * NAMEDATALEN]; /* a statement for a further session to begin with */
	Oid planned;				/* the publisher's table, unless it is read by core's COPY */
	char name[5 * NAMEDATALEN]; /* of that, quoted */
	int nleaves;
	int ncommits;
	int nendings;
	int bits;
	int more_bits;
	bool gives_sums;
	bool fetched;

	int64 bytes;   /* of the publisher's table */
	uint64 blocks; /* into which they are divided */
	uint64 step;   /* blocks in a range, at most */
	uint64 local_ranges;
	SyncpoolSlice slice; /* if it has ranges, they stand in for the blocks of both sides */

	TimestampTz started;
	int patience_ms; /* it is given up once it is clear that it takes longer; or -1 */

	pg_atomic_uint64 next_block;
	pg_atomic_uint64 next_local_range;
	pg_atomic_uint64 bytes_read;
	pg_atomic_uint64 paid_at;
	pg_atomic_uint32 stopped; /* whoever sets it says why */
	SyncpoolPassStop why;
} Pass;

typedef struct Lane
{
	Pass *pass;
	const LeafRanges *leaves;
	const SyncpoolCut *cut;
	SyncpoolStatement statement;
	SyncpoolConn *conn; /* NULL if it got none */
	SyncpoolReader *reader;
	SyncpoolDigest *digest;		/* NULL if the rows are wanted */
	SyncpoolVerifier *verifier; /* NULL in a parallel worker */
	bool sent_ahead;
	int leaf; /* that of its last local range */
} Lane;

static uint32
max_rate(void)
{
	return pg_atomic_read_u32(&syncpool_state->max_rate);
}

static bool
is_stopped(Lane *lane)
{
	return pg_atomic_read_u32(&lane->pass->stopped) != 0;
}

/* Ends the pass for all lanes: for the publisher's failure, or else for a local change. */
static void
stop(Lane *lane, const char *failure)
{
	SyncpoolPassStop *why = &lane->pass->why;

	if (pg_atomic_exchange_u32(&lane->pass->stopped, 1) != 0)
		return;
	why->altered = failure == NULL;
	if (failure)
		memcpy(why->refusal, failure,
			   pg_mbcliplen(failure, (int) strlen(failure), sizeof(why->refusal) - 1));
}

static void
report(Lane *lane)
{
	Pass *pass = lane->pass;
	int64 read = (int64) pg_atomic_read_u64(&pass->bytes_read);

	/* Later passes are not known of in advance, so they count for nothing. */
	if (lane->verifier)
		syncpool_verifier_report(lane->verifier,
								 pass->bits == 0 ? Min(read, pass->bytes) : pass->bytes);
}

/* Counts what the publisher has read for us, and waits as syncpool.max_rate requires. */
static void
pay(Lane *lane, int64 bytes)
{
	Pass *pass = lane->pass;
	uint32 rate = max_rate();
	uint64 clock = pg_atomic_read_u64(&pass->paid_at);
	TimestampTz paid_at;

	pg_atomic_fetch_add_u64(&pass->bytes_read, bytes);
	report(lane);
	if (rate == 0)
		return;

	do
		paid_at = Max((TimestampTz) clock, syncpool_after(-RATE_CHECK_MS)) +
				  (int64) (Min((double) bytes / rate, SECS_PER_YEAR) * USECS_PER_SEC);
	while (!pg_atomic_compare_exchange_u64(&pass->paid_at, &clock, paid_at));

	while (syncpool_until(paid_at) > 0 && !is_stopped(lane))
	{
		syncpool_sleep(SYNCPOOL_WAIT_RATE, Min(syncpool_until(paid_at), RATE_CHECK_MS));
		report(lane);
		if (max_rate() != rate)
		{
			pg_atomic_write_u64(&pass->paid_at, GetCurrentTimestamp());
			break;
		}
	}
}

/* Stops the pass if it is less than half done and would outlast its patience at this rate. */
static void
check_pace(Lane *lane)
{
	Pass *pass = lane->pass;
	double read = (double) pg_atomic_read_u64(&pass->bytes_read);
	double elapsed = (double) Max(syncpool_since(pass->started), 1);

	if (pass->patience_ms >= 0 && elapsed > pass->patience_ms / 4.0 && read > 0 &&
		read < (double) pass->bytes / 2 &&
		elapsed * (double) pass->bytes / read > pass->patience_ms &&
		pg_atomic_exchange_u32(&pass->stopped, 1) == 0)
	{
		pass->why.too_slow = read * 1000 / elapsed;
		pass->why.bytes_read = (int64) read;
	}
}

static int64
first_key(const SyncpoolSlice *slice, uint64 range)
{
	return range == 0 ? slice->first : slice->last[range - 1] + 1;
}

static void
pay_for_rows(int64 bytes, void *lane)
{
	if (((Lane *) lane)->pass->fetched)
		pay(lane, bytes);
}

/* Returns false if none is left. */
static bool
read_local_range(Lane *lane)
{
	Pass *pass = lane->pass;
	uint64 range = pg_atomic_fetch_add_u64(&pass->next_local_range, 1);
	const LeafRanges *leaf;
	uint64 first;

	if (range >= pass->local_ranges || is_stopped(lane))
		return false;
	if (pass->slice.nranges > 0)
	{
		if (!syncpool_leaf_scan_keys(lane->reader, &lane->leaves->leaf, lane->cut,
									 pass->slice.index, first_key(&pass->slice, range),
									 pass->slice.last[range]))
			stop(lane, NULL);
		return true;
	}
	while (lane->leaf + 1 < pass->nleaves && lane->leaves[lane->leaf + 1].first_range <= range)
		lane->leaf++;

	leaf = &lane->leaves[lane->leaf];
	first = (range - leaf->first_range) * LOCAL_RANGE_BLOCKS;
	if (!syncpool_leaf_scan(lane->reader, &leaf->leaf, lane->cut, (BlockNumber) first,
							(BlockNumber) Min(first + LOCAL_RANGE_BLOCKS, leaf->blocks)))
		stop(lane, NULL);
	report(lane);
	return true;
}

/* The condition for the publisher's next range, or NULL.  The last is open-ended. */
static char *
claim_remote_range(Lane *lane, int64 *bytes)
{
	Pass *pass = lane->pass;
	double block_bytes = Max((double) pass->bytes / (double) pass->blocks, 1);
	uint32 rate = max_rate();
	uint64 step = pass->step;
	uint64 first;

	if (rate > 0)
		step = Min(step, (uint64) (rate / block_bytes / RANGES_PER_SECOND_OF_RATE) + 1);
	first = pg_atomic_fetch_add_u64(&pass->next_block, step);
	if (first >= pass->blocks || is_stopped(lane))
		return NULL;

	*bytes = (int64) ((double) Min(step, pass->blocks - first) * block_bytes);
	if (pass->slice.nranges > 0)
		return psprintf("%s BETWEEN '" INT64_FORMAT "'::int8 AND '" INT64_FORMAT "'::int8",
						syncpool_quote_name(NameStr(pass->slice.column)),
						first_key(&pass->slice, first),
						pass->slice.last[Min(first + step, pass->blocks) - 1]);
	if (first + step < pass->blocks)
		return psprintf("ctid >= '(" UINT64_FORMAT ",0)' AND ctid < '(" UINT64_FORMAT ",0)'", first,
						first + step);
	return first == 0 ? "true" : psprintf("ctid >= '(" UINT64_FORMAT ",0)'", first);
}

/* Returns false if none is left. */
static bool
read_remote_range(Lane *lane)
{
	int64 bytes;
	char *condition = lane->conn ? claim_remote_range(lane, &bytes) : NULL;
	const char *unsafe;
	PGresult *failure;

	if (condition == NULL)
		return false;
	if (!lane->sent_ahead && OidIsValid(lane->pass->planned) &&
		(unsafe = syncpool_planning_obstacle(lane->conn, lane->pass->planned, lane->pass->name)) !=
			NULL)
	{
		stop(lane, unsafe);
		return false;
	}
	if (!lane->sent_ahead)
		syncpool_conn_send(lane->conn, syncpool_statement_text(&lane->statement, condition));

	while (read_local_range(lane) &&
		   (lane->sent_ahead || !syncpool_conn_poll(lane->conn, SYNCPOOL_WAIT_PUBLISHER, 0)))
		;

	if (lane->statement.gives_sums)
		failure = syncpool_remote_read_sums(lane->conn, lane->digest);
	else
		failure = syncpool_remote_read_rows(lane->conn, lane->reader, pay_for_rows, lane);
	if (failure)
		stop(lane, syncpool_result_message(failure));
	if (!lane->sent_ahead)
		syncpool_remote_settle(lane->conn);
	if (!lane->pass->fetched)
		pay(lane, bytes);
	check_pace(lane);
	return true;
}

static void
run_lane(Lane *lane)
{
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "syncpool verify range",
												  ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);

	while (read_remote_range(lane) || read_local_range(lane))
		MemoryContextReset(context);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
}

/* A session with the leader's snapshot, or NULL if the publisher has no room for it. */
static SyncpoolConn *
join_snapshot(const Pass *pass)
{
	SyncpoolAddress *address = syncpool_address_of(GetSubscription(pass->subid, false));
	SyncpoolConn *conn = syncpool_conn_open_if_room(address, SYNCPOOL_VERIFY_APPLICATION);

	if (conn == NULL)
		return NULL;

	syncpool_conn_command(conn, psprintf("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;"
										 " SET TRANSACTION SNAPSHOT %s",
										 quote_literal_cstr(pass->snapshot_name)));
	if (pass->lock[0] != '\0' && syncpool_result_failed(syncpool_conn_try(conn, pass->lock, NULL)))
	{
		syncpool_conn_close(conn);
		return NULL;
	}
	syncpool_output_settings_send(conn);
	return conn;
}

/* A parallel worker.  It has the leader's settings, and the cut's snapshot as its own. */
void
syncpool_lane_main(dsm_segment *segment, shm_toc *toc)
{
	Pass *pass = shm_toc_lookup(toc, PIECE_PASS, false);
	SyncpoolBucket *buckets = shm_toc_lookup(toc, PIECE_BUCKETS, false);
	SyncpoolCut cut = {.snapshot = GetActiveSnapshot(),
					   .commits = shm_toc_lookup(toc, PIECE_COMMITS, false),
					   .ncommits = pass->ncommits};
	SyncpoolDigest digest = {.selection = {pass->bits, pass->nendings,
										   shm_toc_lookup(toc, PIECE_ENDINGS, false)},
							 .more_bits = pass->more_bits,
							 .nbuckets = pass->nendings << pass->more_bits};
	Lane lane = {.pass = pass,
				 .leaves = shm_toc_lookup(toc, PIECE_LEAVES, false),
				 .cut = &cut,
				 .statement = {shm_toc_lookup(toc, PIECE_HEAD, false),
							   shm_toc_lookup(toc, PIECE_TAIL, false), pass->gives_sums},
				 .digest = &digest};

	digest.buckets = buckets + (size_t) ParallelWorkerNumber * digest.nbuckets;
	lane.reader = syncpool_reader_create(shm_toc_lookup(toc, PIECE_LAYOUT, false),
										 &digest.selection, syncpool_digest_add_row, &digest);
	if (pass->snapshot_name[0] != '\0' && pg_atomic_read_u64(&pass->next_block) < pass->blocks)
		lane.conn = join_snapshot(pass);
	run_lane(&lane);
	if (lane.conn)
		syncpool_conn_close(lane.conn);
}

/* Puts the lane's pass in shared memory, and has the lane use that copy. */
static SyncpoolBucket *
share_pass(ParallelContext *context, Lane *lane)
{
	const SyncpoolLayout *layout = lane->reader->layout;
	const char *tail = lane->statement.tail ? lane->statement.tail : "";
	Pass *pass = lane->pass;
	const struct
	{
		const void *data;
		Size size;
	} pieces[PIECE_COUNT] = {
		[PIECE_PASS] = {pass, sizeof(Pass)},
		[PIECE_LAYOUT] = {layout, SYNCPOOL_LAYOUT_SIZE(layout->ncolumns)},
		[PIECE_LEAVES] = {lane->leaves, pass->nleaves * sizeof(LeafRanges)},
		[PIECE_COMMITS] = {lane->cut->commits, pass->ncommits * sizeof(SyncpoolCommit)},
		[PIECE_ENDINGS] = {lane->digest->selection.endings, pass->nendings * sizeof(uint64)},
		[PIECE_HEAD] = {lane->statement.head, strlen(lane->statement.head) + 1},
		[PIECE_TAIL] = {tail, strlen(tail) + 1},
		[PIECE_BUCKETS] = {NULL,
						   sizeof(SyncpoolBucket) * lane->digest->nbuckets * context->nworkers}};

	for (int i = 0; i < PIECE_COUNT; i++)
		shm_toc_estimate_chunk(&context->estimator, pieces[i].size);
	shm_toc_estimate_keys(&context->estimator, PIECE_COUNT);
	InitializeParallelDSM(context);

	for (int i = 0; i < PIECE_COUNT; i++)
	{
		void *place = shm_toc_allocate(context->toc, pieces[i].size);

		if (pieces[i].data)
			memcpy(place, pieces[i].data, pieces[i].size);
		else
			memset(place, 0, pieces[i].size);
		shm_toc_insert(context->toc, i, place);
	}
	lane->pass = shm_toc_lookup(context->toc, PIECE_PASS, false);
	return shm_toc_lookup(context->toc, PIECE_BUCKETS, false);
}

/* Workers that cannot be started leave more for the others to do. */
static void
run_lanes(Lane *lane, int nworkers)
{
	SyncpoolDigest *digest = lane->digest;
	Pass *own = lane->pass;
	ParallelContext *context;
	SyncpoolBucket *theirs;

	PushActiveSnapshot(lane->cut->snapshot);
	EnterParallelMode();
	context = CreateParallelContext("pg_syncpool", "syncpool_lane_main", nworkers);
	theirs = share_pass(context, lane);
	LaunchParallelWorkers(context);
	run_lane(lane);
	WaitForParallelWorkersToFinish(context);

	for (int i = 0; i < context->nworkers * digest->nbuckets; i++)
	{
		SyncpoolBucket *bucket = &digest->buckets[i % digest->nbuckets];

		bucket->publisher_rows += theirs[i].publisher_rows;
		bucket->subscriber_rows += theirs[i].subscriber_rows;
		bucket->balance += theirs[i].balance;
		bucket->in_doubt |= theirs[i].in_doubt;
	}
	memcpy(own, lane->pass, sizeof(Pass));
	lane->pass = own;
	DestroyParallelContext(context);
	ExitParallelMode();
	PopActiveSnapshot();
}

/* Cuts the local leaves into ranges of blocks.  Stops the pass if one has been altered. */
static void
divide_local(Lane *lane, const SyncpoolCompared *table)
{
	LeafRanges *leaves = palloc(list_length(table->leaves) * sizeof(LeafRanges));
	Pass *pass = lane->pass;

	lane->leaves = leaves;
	foreach_ptr(SyncpoolLeaf, leaf, table->leaves)
	{
		BlockNumber blocks = syncpool_leaf_blocks(leaf);

		if (blocks == InvalidBlockNumber)
		{
			stop(lane, NULL);
			return;
		}
		leaves[pass->nleaves++] = (LeafRanges){*leaf, blocks, pass->local_ranges};
		pass->local_ranges += ((uint64) blocks + LOCAL_RANGE_BLOCKS - 1) / LOCAL_RANGE_BLOCKS;
	}
}

/* Sets the size of the publisher's ranges, so that there are about as many as wanted. */
static void
divide_remote(Pass *pass, const SyncpoolCompared *table, int wanted_ranges)
{
	int64 ranges = Min(wanted_ranges, pass->bytes / MIN_RANGE_BYTES);

	ranges = Max(ranges, pass->bytes / MAX_RANGE_BYTES + 1);
	pass->blocks = pass->slice.nranges > 0 ? pass->slice.nranges : Max(table->blocks, 1);
	pass->step = (pass->blocks + ranges - 1) / ranges;
}

/*
 * Reads the table on both sides, with parallel workers if it is large and only sums are
 * wanted.  Returns false, and fills *why, if the pass was stopped.
 */
static bool
run_pass(Lane *lane, const SyncpoolCompared *table, SyncpoolPassStop *why)
{
	SyncpoolVerifier *verifier = lane->verifier;
	const SyncpoolSelection *selection = lane->reader->selection;
	bool large = table->source.bytes >= SYNCPOOL_PIECEWISE_BYTES;
	int nlanes = lane->digest && large ? verifier->max_lanes : 1;
	Pass pass = {.subid = verifier->sub->oid,
				 .ncommits = lane->cut->ncommits,
				 .nendings = selection->count,
				 .bits = selection->bits,
				 .more_bits = lane->digest ? lane->digest->more_bits : 0,
				 .gives_sums = lane->statement.gives_sums,
				 .fetched = table->fetched,
				 .bytes = Max(table->source.bytes, 0)};

	pg_atomic_init_u64(&pass.next_block, 0);
	pg_atomic_init_u64(&pass.next_local_range, 0);
	pg_atomic_init_u64(&pass.bytes_read, 0);
	pg_atomic_init_u64(&pass.paid_at, verifier->paid_at);
	pg_atomic_init_u32(&pass.stopped, 0);
	if (table->blocks > 0 && verifier->snapshot_name)
		strlcpy(pass.snapshot_name, verifier->snapshot_name, NAMEDATALEN);

	pass.planned = table->planned ? table->source.oid : InvalidOid;
	strlcpy(pass.name, syncpool_quote_qualified(table->source.nspname, table->source.relname),
			sizeof(pass.name));

	/* It must not queue behind somebody who waits for the first session, which waits for it. */
	if (verifier->holds_locks)
		snprintf(pass.lock, sizeof(pass.lock), "LOCK TABLE %s IN ACCESS SHARE MODE NOWAIT",
				 syncpool_source_from(&table->source));

	SYNCPOOL_STOP_POINT("verify-scan", table->source.relname);
	lane->pass = &pass;
	lane->conn = verifier->conn;
	divide_local(lane, table);
	if (table->pace == SYNCPOOL_BY_SLICES)
	{
		pass.slice = table->slice;
		pass.bytes = table->slice.bytes;
		pass.local_ranges = table->slice.nranges;
		if (pass.nleaves != 1)
			stop(lane, NULL);
	}
	pass.started = GetCurrentTimestamp();
	pass.patience_ms = table->can_be_sliced && selection->bits == 0 ? syncpool_max_snapshot_age :
																	  -1;
	divide_remote(&pass, table, selection->bits == 0 ? nlanes * RANGES_PER_LANE : nlanes);
	nlanes = (int) Min(nlanes, pass.bytes / MIN_RANGE_BYTES);
	if (nlanes > 1)
		run_lanes(lane, nlanes - 1);
	else
		run_lane(lane);
	lane->pass = NULL;

	verifier->paid_at = (TimestampTz) pg_atomic_read_u64(&pass.paid_at);
	*why = pass.why;
	return pg_atomic_read_u32(&pass.stopped) == 0;
}

/* May the statement for its first pass go to the publisher along with other tables'? */
bool
syncpool_pass_can_be_sent_ahead(const SyncpoolCompared *table)
{
	return table->pace != SYNCPOOL_BY_SLICES && table->blocks == 0 &&
		   table->source.bytes < SYNCPOOL_PIECEWISE_BYTES && max_rate() == 0;
}

/* Fills the digest.  If sent_ahead, the caller has sent the statement, and settles the rest. */
bool
syncpool_pass_sum(SyncpoolVerifier *verifier, const SyncpoolCompared *table, const SyncpoolCut *cut,
				  SyncpoolDigest *digest, bool sent_ahead, SyncpoolPassStop *why)
{
	Lane lane = {.verifier = verifier, .cut = cut, .digest = digest, .sent_ahead = sent_ahead};

	lane.statement.gives_sums = !table->fetched;
	if (!sent_ahead)
		lane.statement = syncpool_statement_for_sums(table, digest);
	lane.reader = syncpool_reader_create(table->layout, &digest->selection, syncpool_digest_add_row,
										 digest);
	return run_pass(&lane, table, why);
}

/* Gives the reader the selected rows of both sides, in no order, in this process alone. */
bool
syncpool_pass_list(SyncpoolVerifier *verifier, const SyncpoolCompared *table,
				   const SyncpoolCut *cut, SyncpoolReader *reader, SyncpoolPassStop *why)
{
	Lane lane = {.verifier = verifier,
				 .cut = cut,
				 .reader = reader,
				 .statement = syncpool_statement_for_rows(table, reader->selection)};

	return run_pass(&lane, table, why);
}
