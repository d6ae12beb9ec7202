/*
 * workers.c
 *	  The number of workers that syncpool.set_workers() has given a subscription.
 */
#include "postgres.h"

#include "replication/logicallauncher.h"

#include "catalog/store.h"
#include "catalog/workers.h"

static const SyncpoolField fields[] = {{SYNCPOOL_FIELD_32, 0}, {SYNCPOOL_FIELD_END, 0}};

static SyncpoolStore store = {"workers_catalog", fields, sizeof(int32)};

int
syncpool_workers_record_get(Oid subid)
{
	List *rows = syncpool_store_rows(&store, subid, InvalidOid);

	return rows != NIL ? *(int32 *) linitial(rows) : 0;
}

void
syncpool_workers_record_put(Oid subid, int32 workers)
{
	syncpool_store_delete(&store, subid, InvalidOid);
	if (workers > 0)
		syncpool_store_add(&store, subid, &workers);
}

int
syncpool_subscription_workers(Oid subid)
{
	int workers = syncpool_workers_record_get(subid);

	return workers > 0 ? workers : max_sync_workers_per_subscription;
}
