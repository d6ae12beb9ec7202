/*
 * writes.c
 *	  The transactions of local sessions that wrote to a closed database.
 */
#include "postgres.h"

#include "catalog/store.h"
#include "catalog/writes.h"

static const SyncpoolField fields[] = {{SYNCPOOL_FIELD_32, 0}, {SYNCPOOL_FIELD_END, 0}};

static SyncpoolStore store = {"write_catalog", fields, sizeof(Oid)};

void
syncpool_write_record_add(Oid subid, Oid relid)
{
	syncpool_store_add(&store, subid, &relid);
}

void
syncpool_write_records_delete(Oid subid)
{
	syncpool_store_delete(&store, subid, InvalidOid);
}
