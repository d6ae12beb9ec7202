/*
 * digits.h
 *	  Reading the values of a B-tree's column as numbers that sort as they do.
 */
#ifndef SYNCPOOL_DIGITS_H
#define SYNCPOOL_DIGITS_H

#include "utils/relcache.h"
#include "utils/sortsupport.h"

#include "server/weights.h"

typedef enum SyncpoolOrder
{
	SYNCPOOL_ORDER_BOOL,
	SYNCPOOL_ORDER_INT16,
	SYNCPOOL_ORDER_INT32,
	SYNCPOOL_ORDER_INT64,
	SYNCPOOL_ORDER_FLOAT4,
	SYNCPOOL_ORDER_FLOAT8,
	SYNCPOOL_ORDER_ENUM,
	SYNCPOOL_ORDER_BYTES,

	/* From here on, values with the same digits may differ. */
	SYNCPOOL_ORDER_WEIGHTS, /* the value must be followed by room for a SyncpoolKeyPlace */
	SYNCPOOL_ORDER_ABBREVIATED,
	SYNCPOOL_ORDER_NUMERIC,
	SYNCPOOL_ORDER_UNKNOWN
} SyncpoolOrder;

typedef struct SyncpoolSortColumn
{
	int16 length;
	bool by_value;

	/* For a key column. */
	SyncpoolOrder order;
	bool descending;
	bool nulls_first;
	bool padded; /* spaces at the end do not count */
	SyncpoolWeights *weights;
	SortSupportData support; /* if values with the same digits may differ */
	struct
	{
		Oid value;
		uint64 rank;
	} ranks[64]; /* of the enum values last seen */
} SyncpoolSortColumn;

/* Fills in a zeroed struct for the index's i-th column, counted from 0. */
extern void syncpool_digits_describe(SyncpoolSortColumn *column, Relation index, int i);

/*
 * The value's digit at this depth, for ascending order.  Only a string has more than one, and
 * those must be asked for in turn.  Here and below, a value must not be toasted.
 */
extern uint64 syncpool_digit(SyncpoolSortColumn *column, Datum value, int depth);

/* For values whose digits leave it open: compares them as the index does. */
extern int syncpool_digits_compare(SyncpoolSortColumn *column, Datum a, Datum b);

#endif /* SYNCPOOL_DIGITS_H */
