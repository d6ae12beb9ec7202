/*
 * local.h
 *	  Asking this server what the publisher is asked, and trying users' code.
 *
 * The settings that these functions make last until the end of the current
 * subtransaction, so call them under syncpool_check_attempt().
 */
#ifndef SYNCPOOL_LOCAL_H
#define SYNCPOOL_LOCAL_H

#include "libpq-fe.h"

#include "utils/relcache.h"

#include "publisher/db.h"

/* The result of a query on either server, as text. */
typedef struct SyncpoolRows
{
	int count;
	int width;
	char **values; /* row by row; NULL for a null */
} SyncpoolRows;

static inline char *
syncpool_rows_value(const SyncpoolRows *rows, int row, int column)
{
	return rows->values[(Size) row * rows->width + column];
}

extern SyncpoolRows syncpool_rows_of_result(const PGresult *result);

/* Runs a SELECT here, with the settings of syncpool_use_print_settings(). */
extern SyncpoolRows syncpool_rows_of_query(const char *sql);

/*
 * Prepares to run code that belongs to the role, as a worker would but harmlessly:
 * as that role, restricted, read-only and with an empty search_path.
 */
extern void syncpool_enter_sandbox(Oid role);

/* NULL if the relation has been dropped, or is locked, which sets *locked. */
extern Relation syncpool_open_without_waiting(Oid relid, bool *locked);

#endif /* SYNCPOOL_LOCAL_H */
