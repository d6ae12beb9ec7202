/*
 * changed.c
 *	  The keys of a staged table's rows that have changed, and are yet to be fetched.
 *
 * Each key notes how many removals the stage had been through when it was added.
 * So one record of the stage marks all keys so far as removed.
 */
#include "postgres.h"

#include "load/changed.h"

/*
 * The change comes first, as in "-+1A2B3C8/755 " for an insert.  Then each column's
 * text follows, preceded by its length and a colon.
 */
static char *
pack(const SyncpoolKey *key, char **texts, SyncpoolKeyChange change)
{
	StringInfoData packed;

	initStringInfo(&packed);
	appendStringInfo(&packed, "%c%c%llX/%u ", change.had_row ? '+' : '-',
					 change.has_row ? '+' : '-', (unsigned long long) change.commit, change.xid);
	for (int i = 0; i < key->ncolumns; i++)
		appendStringInfo(&packed, "%zu:%s", strlen(texts[i]), texts[i]);
	return packed.data;
}

static void
unpack(const SyncpoolKey *key, char *packed, char **texts, SyncpoolKeyChange *change)
{
	*change = (SyncpoolKeyChange){0};
	if (strspn(packed, "+-") == 2)
	{
		change->had_row = packed[0] == '+';
		change->has_row = packed[1] == '+';
		change->commit = strtou64(packed + 2, &packed, 16);
		change->xid = strtoul(packed + (*packed == '/'), &packed, 10);
	}
	for (int i = 0; i < key->ncolumns; i++)
	{
		char *colon;
		size_t length = strtoul(packed, &colon, 10);

		if (*colon != ':' || strnlen(colon + 1, length) < length)
			elog(ERROR, "invalid row in syncpool.key_catalog");
		texts[i] = pnstrdup(colon + 1, length);
		packed = colon + 1 + length;
	}
}

/* Begins a scan, and leaves it on the key with these local values, or else at its end. */
static bool
scan_to_key(SyncpoolScan *scan, SyncpoolChanged *changed, const Datum *values, int32 hash,
			SyncpoolChangedKey *key)
{
	const SyncpoolStage *stage = changed->stage;

	syncpool_scan_begin_at(scan, &syncpool_key_store, stage->subid, stage->relid, hash, true);
	while (syncpool_changed_next(scan, changed, key))
	{
		Datum stored[INDEX_MAX_KEYS];

		syncpool_key_input(&changed->key, key->texts, stored);
		if (syncpool_key_equal(&changed->key, values, stored))
			return true;
	}
	return false;
}

bool
syncpool_changed_contains(SyncpoolChanged *changed, const Datum *values, int32 hash)
{
	SyncpoolChangedKey key;
	SyncpoolScan scan;
	bool found = scan_to_key(&scan, changed, values, hash, &key);

	syncpool_scan_end(&scan, false);
	return found;
}

bool
syncpool_changed_add(SyncpoolChanged *changed, char **texts, SyncpoolKeyChange change)
{
	const SyncpoolStage *stage = changed->stage;
	Datum values[INDEX_MAX_KEYS];
	SyncpoolKeyRecord record = {.relid = stage->relid, .removals = stage->removals};
	SyncpoolChangedKey old;
	SyncpoolScan scan;
	bool found;
	bool write;

	syncpool_key_input(&changed->key, texts, values);
	record.hash = syncpool_key_hash(&changed->key, values);
	found = scan_to_key(&scan, changed, values, record.hash, &old);
	write = !found || old.change.has_row != change.has_row ||
			XLogRecPtrIsInvalid(old.change.commit);
	if (write)
	{
		if (found && old.change.commit == change.commit)
			change.had_row = old.change.had_row;
		if (found && old.removed)
			record.removals--;
		record.key = pack(&changed->key, texts, change);
		syncpool_scan_write(&scan, &record);
	}
	syncpool_scan_end(&scan, write);
	return found && write;
}

void
syncpool_changed_scan(SyncpoolScan *scan, const SyncpoolChanged *changed, int32 from)
{
	syncpool_scan_begin_at(scan, &syncpool_key_store, changed->stage->subid, changed->stage->relid,
						   from, false);
}

bool
syncpool_changed_next(SyncpoolScan *scan, const SyncpoolChanged *changed, SyncpoolChangedKey *key)
{
	SyncpoolKeyRecord record;

	if (!syncpool_scan_next(scan, &record))
		return false;
	key->hash = record.hash;
	key->removed = record.removals < changed->stage->removals;
	unpack(&changed->key, record.key, key->texts, &key->change);
	return true;
}
