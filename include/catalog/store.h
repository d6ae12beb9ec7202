/*
 * store.h
 *	  Reading and writing the relations of the extension's catalog.
 *
 * Each relation begins with the columns system_id, dbid and subid, and has an
 * index named after it with "_index" appended.  If its rows concern tables,
 * relid comes next.  The columns from there on map to the members of a struct.
 *
 * Everything here needs a transaction with an active snapshot, and sees only
 * the rows that were written in this cluster and this database.
 */
#ifndef SYNCPOOL_STORE_H
#define SYNCPOOL_STORE_H

#include "access/genam.h"
#include "nodes/pg_list.h"

/* A column that follows subid, and where it lies in the struct. */
typedef struct SyncpoolField
{
	enum
	{
		SYNCPOOL_FIELD_END,
		SYNCPOOL_FIELD_BYTE,
		SYNCPOOL_FIELD_32,
		SYNCPOOL_FIELD_64,
		SYNCPOOL_FIELD_64_OR_NULL, /* null when zero */
		SYNCPOOL_FIELD_NAME,	   /* null when empty */
		SYNCPOOL_FIELD_TEXT
	} kind;
	size_t offset;
} SyncpoolField;

#define SYNCPOOL_FIELD(kind, type, member) \
	{ \
		SYNCPOOL_FIELD_##kind, offsetof(type, member) \
	}

typedef struct SyncpoolStore
{
	const char *name;			 /* in the schema syncpool */
	const SyncpoolField *fields; /* ends with SYNCPOOL_FIELD_END */
	size_t row_size;

	/* Where it was last found. */
	Oid namespace;
	Oid relid;
} SyncpoolStore;

typedef struct SyncpoolScan
{
	SyncpoolStore *store;
	Oid subid;
	Relation rel;
	MemoryContext context; /* that was current at its start */
	SysScanDesc scan;
	HeapTuple tuple;
} SyncpoolScan;

/*
 * False if the extension is absent or being dropped, or has yet to be updated to
 * the version that brings the relation.  The next two then find no rows, and all
 * the others raise an error.
 */
extern bool syncpool_store_exists(SyncpoolStore *store);

/* An invalid OID matches any.  The list is of palloc'd structs. */
extern List *syncpool_store_rows(SyncpoolStore *store, Oid subid, Oid relid);
extern void syncpool_store_delete(SyncpoolStore *store, Oid subid, Oid relid);
extern void syncpool_store_add(SyncpoolStore *store, Oid subid, const void *row);

/* For a relation with at most one row for each table: replaces that row, or adds it. */
extern void syncpool_store_put(SyncpoolStore *store, Oid subid, Oid relid, const void *row);

extern void syncpool_scan_begin(SyncpoolScan *scan, SyncpoolStore *store, Oid subid, Oid relid);

/*
 * For a relation whose index ends with an integer column after relid: the rows of
 * one table that have this value in it or, unless "only" is set, a greater one.
 */
extern void syncpool_scan_begin_at(SyncpoolScan *scan, SyncpoolStore *store, Oid subid, Oid relid,
								   int32 value, bool only);

/* Moves to the next row and, given a struct, fills it. */
extern bool syncpool_scan_next(SyncpoolScan *scan, void *row);

/* Replaces the row that the scan is on or, past the last, adds one. */
extern void syncpool_scan_write(SyncpoolScan *scan, const void *row);
extern void syncpool_scan_delete(SyncpoolScan *scan);

/* If the scan wrote, this makes that visible to the transaction. */
extern void syncpool_scan_end(SyncpoolScan *scan, bool wrote);

#endif /* SYNCPOOL_STORE_H */
