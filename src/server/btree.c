/*
 * btree.c
 *	  Sorting the entries of a B-tree, with the help of idle workers if it is large.
 *
 * A large index is cut into parts.  Each is presorted and goes through a sort of the
 * server's, which leaves one run as it does in a worker of a parallel CREATE INDEX.
 * The builder then has the server merge the runs as the leader of such a command
 * would.  So the server checks order and uniqueness, within the runs and between them.
 *
 * A merge of ranges of keys takes at most two comparisons for an entry, however many
 * they are.  So unless the heap is in order already, the work has two phases:
 *
 * 1. Scan the blocks, and write each entry to the file of its range.
 * 2. Sort each range.
 *
 * Whoever takes part claims pieces of a phase until none is left, and holds a lock
 * meanwhile.  The others wait for that lock, so the deadlock detector sees them, and
 * then count the pieces that are done.  If a helper has failed, the builder starts
 * over alone, and so meets any error that the rows cause for itself.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/lock.h"
#include "storage/sharedfileset.h"
#include "utils/guc.h"
#include "utils/tuplesort.h"

#include "base/stop_point.h"
#include "pool/member.h"
#include "server/btree.h"
#include "server/presort.h"

#define MAGIC 0x53504254
#define MOST_PARTS 256
#define FEWEST_PARTS 3
#define SCAN_PIECE_BLOCKS 256

/* A part has a buffer in each scanning process, and in the merge. */
#define LEAST_BYTES_PER_PART ((Size) 8 * BLCKSZ)

/* How nbtsort.c's private BTSpool and BTBuildState begin. */
typedef struct ServerSpool
{
	Tuplesortstate *sort;
	Relation heap;
	Relation index;
} ServerSpool;

typedef struct ServerBuild
{
	bool flags[3];
	Relation heap;
	ServerSpool *spool;
	ServerSpool *dead_spool;
	double entries;
} ServerBuild;

typedef struct Phase
{
	uint32 npieces;
	pg_atomic_uint32 claimed;
	pg_atomic_uint32 done;
} Phase;

/* The server's Sharedsort follows this in the segment. */
typedef struct Shared
{
	uint32 magic;
	Oid heap;
	Oid original;
	BlockNumber blocks;
	bool by_key;
	Phase scanning; /* has no pieces unless by_key */
	Phase sorting;	/* a piece is a part */
	pg_atomic_uint32 scanners;
	pg_atomic_uint64 rows;
	pg_atomic_uint64 entries;  /* in the runs */
	pg_atomic_uint64 in_files; /* written, and not yet read */
	SharedFileSet files;
	SyncpoolBound bounds[MOST_PARTS - 1];
} Shared;

typedef struct Sorter
{
	const SyncpoolIndexSource *source;
	SyncpoolPresort *presort;
	dsm_segment *segment;
	Shared *shared;
	Tuplesortstate *run;
	int64 entries; /* in that */
} Sorter;

static Sharedsort *
shared_runs(Shared *shared)
{
	return (Sharedsort *) ((char *) shared + MAXALIGN(sizeof(Shared)));
}

/* A sort that makes one run if nruns is -1, or else one that merges so many. */
static Tuplesortstate *
begin_sort(const Sorter *sorter, int nruns)
{
	const SyncpoolIndexSource *source = sorter->source;
	SortCoordinateData coordinate = {nruns < 0, nruns, shared_runs(sorter->shared)};

	return tuplesort_begin_index_btree(source->heap, source->index, source->info->ii_Unique,
									   source->info->ii_NullsNotDistinct,
									   syncpool_presort_leaves_kb(source), &coordinate,
									   TUPLESORT_NONE);
}

static void
add_to_run(Relation index, ItemPointer tid, Datum *values, bool *nulls, bool alive, void *arg)
{
	Sorter *sorter = arg;

	tuplesort_putindextuplevalues(sorter->run, index, tid, values, nulls);
	sorter->entries++;
}

static void
begin_run(Sorter *sorter)
{
	sorter->run = begin_sort(sorter, -1);
	sorter->entries = 0;
	syncpool_presort_connect(sorter->presort, add_to_run, sorter);
}

static void
end_run(Sorter *sorter)
{
	syncpool_presort_flush(sorter->presort);
	tuplesort_performsort(sorter->run);
	tuplesort_end(sorter->run);
	pg_atomic_fetch_add_u64(&sorter->shared->entries, sorter->entries);
}

static bool
claim(Phase *phase, uint32 *piece)
{
	return (*piece = pg_atomic_fetch_add_u32(&phase->claimed, 1)) < phase->npieces;
}

static void
scan(Sorter *sorter, uint64 first, uint64 end)
{
	double rows = syncpool_presort_scan(sorter->presort, (BlockNumber) first,
										(BlockNumber) (end - first));

	pg_atomic_fetch_add_u64(&sorter->shared->rows, (int64) rows);
}

static char *
file_name(uint32 part, uint32 scanner)
{
	return psprintf("%u.%u", part, scanner);
}

/*
 * Phase 1; returns how many pieces we have done.  Entries that the presort cannot
 * place make a run of their own.
 */
static uint32
scan_pieces(Sorter *sorter)
{
	Shared *shared = sorter->shared;
	uint32 nparts = shared->sorting.npieces;
	BufFile *files[MOST_PARTS];
	uint32 done = 0;
	uint32 scanner;
	uint32 piece;

	if (!claim(&shared->scanning, &piece))
		return 0;
	if ((scanner = pg_atomic_fetch_add_u32(&shared->scanners, 1)) >= SYNCPOOL_MAX_POOL_SIZE)
		elog(ERROR, "too many workers in one sort");
	for (uint32 part = 0; part < nparts; part++)
		files[part] = BufFileCreateFileSet(&shared->files.fs, file_name(part, scanner));
	begin_run(sorter);
	(void) syncpool_presort_divert(sorter->presort, files, shared->bounds, (int) nparts - 1);
	do
	{
		SYNCPOOL_STOP_POINT("before-sort-scan", NULL);
		scan(sorter, (uint64) piece * SCAN_PIECE_BLOCKS, (uint64) (piece + 1) * SCAN_PIECE_BLOCKS);
		done++;
	} while (claim(&shared->scanning, &piece));

	pg_atomic_fetch_add_u64(&shared->in_files,
							syncpool_presort_divert(sorter->presort, NULL, NULL, 0));
	end_run(sorter);
	for (uint32 part = 0; part < nparts; part++)
		BufFileClose(files[part]);
	return done;
}

/* Phase 2; returns how many pieces we have done. */
static uint32
sort_pieces(Sorter *sorter)
{
	Shared *shared = sorter->shared;
	uint32 nparts = shared->sorting.npieces;
	uint32 done = 0;

	for (uint32 part; claim(&shared->sorting, &part); done++)
	{
		SYNCPOOL_STOP_POINT("before-sort-part", NULL);
		begin_run(sorter);
		if (!shared->by_key)
			scan(sorter, (uint64) shared->blocks * part / nparts,
				 (uint64) shared->blocks * (part + 1) / nparts);
		for (uint32 scanner = 0; scanner < pg_atomic_read_u32(&shared->scanners); scanner++)
		{
			char *name = file_name(part, scanner);
			BufFile *file = BufFileOpenFileSet(&shared->files.fs, name, O_RDONLY, false);

			pg_atomic_fetch_sub_u64(&shared->in_files,
									syncpool_presort_read(sorter->presort, file));
			BufFileClose(file);
			BufFileDeleteFileSet(&shared->files.fs, name, false);
		}
		end_run(sorter);
	}
	return done;
}

/* Takes part in a phase.  Returns whether it is complete, after waiting for the others if asked. */
static bool
run_phase(Sorter *sorter, Phase *phase, uint32 (*work)(Sorter *), bool wait)
{
	LOCKTAG tag;

	SET_LOCKTAG_OBJECT(tag, MyDatabaseId, InvalidOid, dsm_segment_handle(sorter->segment),
					   phase == &sorter->shared->sorting);
	(void) LockAcquire(&tag, ShareLock, false, false);
	pg_atomic_fetch_add_u32(&phase->done, (int32) work(sorter));
	(void) LockRelease(&tag, ShareLock, false);
	if (wait)
	{
		(void) LockAcquire(&tag, ExclusiveLock, false, false);
		(void) LockRelease(&tag, ExclusiveLock, false);
	}
	return pg_atomic_read_u32(&phase->done) == phase->npieces;
}

/* Whoever leaves has either found nothing left to claim, or failed. */
static void
stop_claims(dsm_segment *segment, Datum arg)
{
	Shared *shared = dsm_segment_address(segment);

	pg_atomic_write_u32(&shared->scanning.claimed, shared->scanning.npieces);
	pg_atomic_write_u32(&shared->sorting.claimed, shared->sorting.npieces);
}

/* Returns whether both phases are complete.  Only the builder waits for the second. */
static bool
take_part(Sorter *sorter, bool building)
{
	Shared *shared = sorter->shared;

	on_dsm_detach(sorter->segment, stop_claims, (Datum) 0);
	return run_phase(sorter, &shared->scanning, scan_pieces, true) &&
		   run_phase(sorter, &shared->sorting, sort_pieces, building);
}

/* Creates the segment, if the index is large enough to be sorted in parts. */
static bool
plan_parts(Sorter *sorter, Oid original)
{
	const SyncpoolIndexSource *source = sorter->source;
	Shared *plan = palloc0(sizeof(Shared));
	int nparts = syncpool_presort_plan(sorter->presort,
									   (int) Min(source->memory / LEAST_BYTES_PER_PART, MOST_PARTS),
									   plan->bounds, &plan->by_key);
	int nruns = nparts + SYNCPOOL_MAX_POOL_SIZE;
	Shared *shared;

	if (nparts >= FEWEST_PARTS)
		sorter->segment = dsm_create(MAXALIGN(sizeof(Shared)) + tuplesort_estimate_shared(nruns),
									 DSM_CREATE_NULL_IF_MAXSEGMENTS);
	if (sorter->segment)
		sorter->shared = memcpy(dsm_segment_address(sorter->segment), plan, sizeof(Shared));
	pfree(plan);
	if ((shared = sorter->shared) == NULL)
		return false;

	shared->magic = MAGIC;
	shared->heap = RelationGetRelid(source->heap);
	shared->original = original;
	shared->blocks = source->blocks;
	shared->scanning.npieces = shared->by_key ? source->blocks / SCAN_PIECE_BLOCKS + 1 : 0;
	shared->sorting.npieces = nparts;
	pg_atomic_init_u32(&shared->scanning.claimed, 0);
	pg_atomic_init_u32(&shared->scanning.done, 0);
	pg_atomic_init_u32(&shared->sorting.claimed, 0);
	pg_atomic_init_u32(&shared->sorting.done, 0);
	pg_atomic_init_u32(&shared->scanners, 0);
	pg_atomic_init_u64(&shared->rows, 0);
	pg_atomic_init_u64(&shared->entries, 0);
	pg_atomic_init_u64(&shared->in_files, 0);
	SharedFileSetInit(&shared->files, sorter->segment);
	tuplesort_initialize_shared(shared_runs(shared), nruns, sorter->segment);
	return true;
}

/* Puts a merge of the runs in the place of the build's own sort, which is still empty. */
static void
hand_over_runs(const Sorter *sorter, ServerBuild *build)
{
	Shared *shared = sorter->shared;

	if (build->heap != sorter->source->heap || build->spool->index != sorter->source->index)
		elog(ERROR, "unexpected state of a B-tree build");
	if (pg_atomic_read_u64(&shared->in_files) != 0)
		elog(ERROR, "index entries were lost in temporary files");

	tuplesort_end(build->spool->sort);
	build->spool->sort =
		begin_sort(sorter, (int) (shared->sorting.npieces + pg_atomic_read_u32(&shared->scanners)));
	build->entries = (double) pg_atomic_read_u64(&shared->entries);
}

/* Returns false if the entries have yet to be sorted. */
static bool
sort_in_parts(Sorter *sorter, Oid original)
{
	double twice_heap_kb = 2.0 * sorter->source->blocks * BLCKSZ / 1024;
	bool complete;

	/* The server would hold only the files that are open against the limit. */
	if ((temp_file_limit >= 0 && temp_file_limit < twice_heap_kb) || !plan_parts(sorter, original))
		return false;

	syncpool_sort_invite(dsm_segment_handle(sorter->segment));
	complete = take_part(sorter, true);
	syncpool_sort_invite(DSM_HANDLE_INVALID);
	if (!complete)
	{
		dsm_detach(sorter->segment);
		sorter->segment = NULL;
	}
	return complete;
}

double
syncpool_btree_scan(const SyncpoolIndexSource *source, Oid original, IndexBuildCallback callback,
					void *state, dsm_segment **segment)
{
	Sorter sorter = {.source = source, .presort = syncpool_presort_begin(source)};
	double rows;

	if (sort_in_parts(&sorter, original))
	{
		hand_over_runs(&sorter, state);
		rows = (double) pg_atomic_read_u64(&sorter.shared->rows);
	}
	else
	{
		syncpool_presort_connect(sorter.presort, callback, state);
		rows = syncpool_presort_scan(sorter.presort, 0, source->blocks);
		syncpool_presort_flush(sorter.presort);
	}
	syncpool_presort_end(sorter.presort);
	*segment = sorter.segment;
	return rows;
}

dsm_segment *
syncpool_btree_attach(dsm_handle handle, Oid *heap, Oid *original)
{
	dsm_segment *segment = dsm_attach(handle);
	const Shared *shared;

	if (segment == NULL)
		return NULL;
	shared = dsm_segment_address(segment);
	if (shared->magic != MAGIC)
		elog(ERROR, "invalid magic number in the segment of a sort");
	*heap = shared->heap;
	*original = shared->original;
	return segment;
}

void
syncpool_btree_help(const SyncpoolIndexSource *source, dsm_segment *segment)
{
	Sorter sorter = {.source = source,
					 .presort = syncpool_presort_begin(source),
					 .segment = segment,
					 .shared = dsm_segment_address(segment)};

	SharedFileSetAttach(&sorter.shared->files, segment);
	tuplesort_attach_shared(shared_runs(sorter.shared), segment);
	(void) take_part(&sorter, false);
	syncpool_presort_end(sorter.presort);
}
