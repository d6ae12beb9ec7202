/*
 * rowmap.c
 *	  A map from the hashes of rows to their positions, in bounded memory.
 *
 * This is a hash table with chaining, so that many equal rows cost no more than
 * as many different ones.  Entries are numbered from 1.  The buckets and the first
 * entries are in memory, and double together for as long as they fit into
 * maintenance_work_mem.  Further entries go to a temporary file, which is written
 * in order.  From then on only the buckets double, while they fit into a quarter.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "miscadmin.h"
#include "storage/buffile.h"
#include "utils/memutils.h"

#include "apply/rowmap.h"

#define FIRST_SIZE 1024

typedef SyncpoolRowmapEntry Entry;

static struct
{
	MemoryContext context; /* NULL until the first entry */
	uint32 *buckets;
	uint64 nbuckets; /* a power of two */
	Entry *entries;	 /* those in memory */
	uint64 room;	 /* for so many */
	uint32 used;	 /* the highest number given out */
	uint32 free;	 /* the first of those that were removed, which have set 0 */
	int64 count;
	BufFile *file;
	uint32 file_at; /* the entry on which the file is positioned */
} map;

static uint32 *
bucket_of(uint32 set, uint32 hash)
{
	return &map.buckets[(hash ^ murmurhash32(set)) & (map.nbuckets - 1)];
}

/* Positions the file for one read or write of an entry. */
static void
seek_entry(uint32 place)
{
	if (place != map.file_at &&
		BufFileSeek(map.file, 0, (off_t) ((place - 1 - map.room) * sizeof(Entry)), SEEK_SET) != 0)
		ereport(ERROR, errcode_for_file_access(),
				errmsg("could not seek in the temporary file of row positions"));
	map.file_at = place + 1;
}

static Entry
read_entry(uint32 place)
{
	Entry entry;

	if (place <= map.room)
		return map.entries[place - 1];
	seek_entry(place);
	if (BufFileRead(map.file, &entry, sizeof(entry)) != sizeof(entry))
		ereport(ERROR, errcode_for_file_access(),
				errmsg("could not read from the temporary file of row positions"));
	return entry;
}

static void
write_entry(uint32 place, Entry entry)
{
	if (place <= map.room)
		map.entries[place - 1] = entry;
	else
	{
		seek_entry(place);
		BufFileWrite(map.file, &entry, sizeof(entry));
	}
}

static void
link_entry(uint32 place, Entry entry)
{
	uint32 *bucket = bucket_of(entry.set, entry.hash);

	entry.next = *bucket;
	write_entry(place, entry);
	*bucket = place;
}

/* No entry may be free. */
static void
double_buckets(void)
{
	if (map.buckets)
		pfree(map.buckets);
	map.nbuckets = Max(2 * map.nbuckets, FIRST_SIZE);
	map.buckets = MemoryContextAllocExtended(map.context, map.nbuckets * sizeof(uint32),
											 MCXT_ALLOC_HUGE | MCXT_ALLOC_ZERO);
	for (uint32 i = 0; i < map.used; i++)
	{
		CHECK_FOR_INTERRUPTS();
		link_entry(i + 1, read_entry(i + 1));
	}
}

/* Returns the number of an entry that has never been used. */
static uint32
extend(void)
{
	uint64 quarter = (uint64) maintenance_work_mem * 1024 / 4;

	if (map.used == PG_UINT32_MAX - 1)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("cannot keep track of more than %u rows in tables without a key", map.used),
				errhint("Give the largest of them a primary key."));

	if (map.context == NULL)
	{
		map.context = AllocSetContextCreate(TopMemoryContext, "syncpool row map",
											ALLOCSET_DEFAULT_SIZES);
		map.entries = MemoryContextAlloc(map.context, FIRST_SIZE * sizeof(Entry));
		map.room = FIRST_SIZE;
	}
	else if (map.used == map.room && 2 * map.room * sizeof(Entry) <= 3 * quarter)
	{
		map.room *= 2;
		map.entries = repalloc_huge(map.entries, map.room * sizeof(Entry));
	}
	else if (map.used == map.room)
	{
		MemoryContext caller = MemoryContextSwitchTo(map.context);

		map.file = BufFileCreateTemp(true);
		MemoryContextSwitchTo(caller);
	}

	if (map.used >= map.nbuckets && 2 * map.nbuckets * sizeof(uint32) <= quarter)
		double_buckets();
	return ++map.used;
}

void
syncpool_rowmap_add(uint32 set, uint32 hash, ItemPointerData tid)
{
	uint32 place = map.free;

	if (place != 0)
		map.free = read_entry(place).next;
	else
		place = extend();
	link_entry(place, (Entry){.set = set, .hash = hash, .tid = tid});
	map.count++;
}

bool
syncpool_rowmap_next(SyncpoolRowmapSearch *search)
{
	if (map.count == 0)
		return false;
	for (;;)
	{
		uint32 place = search->place ? search->entry.next : *bucket_of(search->set, search->hash);

		CHECK_FOR_INTERRUPTS();
		if (place == 0)
			return false;
		search->previous = search->place;
		search->place = place;
		search->entry = read_entry(place);
		if (search->entry.set == search->set && search->entry.hash == search->hash)
			return true;
	}
}

void
syncpool_rowmap_remove(SyncpoolRowmapSearch *search)
{
	if (search->previous == 0)
		*bucket_of(search->set, search->hash) = search->entry.next;
	else
	{
		Entry previous = read_entry(search->previous);

		previous.next = search->entry.next;
		write_entry(search->previous, previous);
	}
	write_entry(search->place, (Entry){.next = map.free});
	map.free = search->place;
	map.count--;
	search->place = search->previous;
}

int64
syncpool_rowmap_count(void)
{
	return map.count;
}

void
syncpool_rowmap_reset(void)
{
	BufFile *file = map.file;
	MemoryContext context = map.context;

	/* Closing writes, and so can fail. */
	memset(&map, 0, sizeof(map));
	if (file)
		BufFileClose(file);
	if (context)
		MemoryContextDelete(context);
}
