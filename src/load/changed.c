/*
 * changed.c
 *	  The keys of a staged table's rows that have changed, and are yet to be fetched.
 *
 * Each key notes how many removals the stage had been through when it was added.
 * So one record of the stage marks all keys so far as removed.
 */
#include "postgres.h"

#include "load/changed.h"

/* The columns' text, each preceded by its length and a colon. */
static char *
pack(const SyncpoolKey *key, char **texts)
{
	StringInfoData packed;

	initStringInfo(&packed);
	for (int i = 0; i < key->ncolumns; i++)
		appendStringInfo(&packed, "%zu:%s", strlen(texts[i]), texts[i]);
	return packed.data;
}

static void
unpack(const SyncpoolKey *key, const char *packed, char **texts)
{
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

bool
syncpool_changed_contains(SyncpoolChanged *changed, const Datum *values, int32 hash)
{
	const SyncpoolStage *stage = changed->stage;
	SyncpoolChangedKey key;
	SyncpoolScan scan;
	bool found = false;

	syncpool_scan_begin_at(&scan, &syncpool_key_store, stage->subid, stage->relid, hash, true);
	while (!found && syncpool_changed_next(&scan, changed, &key))
	{
		Datum stored[INDEX_MAX_KEYS];

		syncpool_key_input(&changed->key, key.texts, stored);
		found = syncpool_key_equal(&changed->key, values, stored);
	}
	syncpool_scan_end(&scan, false);
	return found;
}

void
syncpool_changed_add(SyncpoolChanged *changed, char **texts)
{
	const SyncpoolStage *stage = changed->stage;
	Datum values[INDEX_MAX_KEYS];
	SyncpoolKeyRecord record = {.relid = stage->relid, .removals = stage->removals};

	syncpool_key_input(&changed->key, texts, values);
	record.hash = syncpool_key_hash(&changed->key, values);
	if (syncpool_changed_contains(changed, values, record.hash))
		return;
	record.key = pack(&changed->key, texts);
	syncpool_store_add(&syncpool_key_store, stage->subid, &record);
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
	unpack(&changed->key, record.key, key->texts);
	return true;
}
