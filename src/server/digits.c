/*
 * digits.c
 *	  Reading the values of a B-tree's column as numbers that sort as they do.
 */
#include "postgres.h"

#include <math.h>

#include "access/nbtree.h"
#include "catalog/pg_enum.h"
#include "catalog/pg_type.h"
#include "parser/parse_coerce.h"
#include "port/pg_bswap.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/pg_locale.h"
#include "utils/syscache.h"

#include "compat.h"
#include "server/digits.h"

#define SIGN_BIT (UINT64CONST(1) << 63)

static SyncpoolOrder
order_of(Relation index, int column, Oid comparator)
{
	Oid collation = index->rd_indcollation[column];
	Form_pg_attribute attribute = TupleDescAttr(RelationGetDescr(index), column);

	switch (comparator)
	{
		case F_BTBOOLCMP:
			return SYNCPOOL_ORDER_BOOL;
		case F_BTINT2CMP:
			return SYNCPOOL_ORDER_INT16;
		case F_BTINT4CMP:
		case F_DATE_CMP:
			return SYNCPOOL_ORDER_INT32;
		case F_BTINT8CMP:
		case F_CASH_CMP:
		case F_TIME_CMP:
		case F_TIMESTAMP_CMP:
		case F_TIMESTAMPTZ_CMP:
			return SYNCPOOL_ORDER_INT64;
		case F_BTFLOAT4CMP:
			return SYNCPOOL_ORDER_FLOAT4;
		case F_BTFLOAT8CMP:
			return SYNCPOOL_ORDER_FLOAT8;
		case F_NUMERIC_CMP:
			return SYNCPOOL_ORDER_NUMERIC;
		case F_ENUM_CMP:
			return SYNCPOOL_ORDER_ENUM;
		case F_UUID_CMP:
		case F_BYTEACMP:
		case F_BTTEXT_PATTERN_CMP:
		case F_BTBPCHAR_PATTERN_CMP:
			return SYNCPOOL_ORDER_BYTES;
		default:
			break;
	}

	/* Another string type, such as citext, is likely to differ from text only among equal keys. */
	if (OidIsValid(collation) && attribute->attlen == -1 &&
		TypeCategory(attribute->atttypid) == TYPCATEGORY_STRING)
	{
		if (!syncpool_collation_is_c(collation))
			return SYNCPOOL_ORDER_WEIGHTS;
		if (comparator == F_BTTEXTCMP || comparator == F_BPCHARCMP)
			return SYNCPOOL_ORDER_BYTES;
	}
	return SYNCPOOL_ORDER_ABBREVIATED;
}

void
syncpool_digits_describe(SyncpoolSortColumn *column, Relation index, int i)
{
	SortSupport support = &column->support;
	Oid comparator;

	column->length = TupleDescAttr(RelationGetDescr(index), i)->attlen;
	column->by_value = TupleDescAttr(RelationGetDescr(index), i)->attbyval;
	if (i >= IndexRelationGetNumberOfKeyAttributes(index))
		return;

	comparator = index_getprocid(index, (AttrNumber) (i + 1), BTORDER_PROC);
	column->order = order_of(index, i, comparator);
	column->descending = (index->rd_indoption[i] & INDOPTION_DESC) != 0;
	column->nulls_first = (index->rd_indoption[i] & INDOPTION_NULLS_FIRST) != 0;
	column->padded = comparator == F_BPCHARCMP || comparator == F_BTBPCHAR_PATTERN_CMP;
	if (column->order < SYNCPOOL_ORDER_WEIGHTS)
		return;

	support->ssup_cxt = CurrentMemoryContext;
	support->ssup_collation = index->rd_indcollation[i];
	support->ssup_attno = (AttrNumber) (i + 1);
	support->abbreviate = column->order != SYNCPOOL_ORDER_WEIGHTS;
	syncpool_prepare_sort_support(index, column->descending, support);
	if (column->order == SYNCPOOL_ORDER_WEIGHTS)
		column->weights = syncpool_weights_create(support->ssup_collation);
	if (column->weights == NULL &&
		(support->abbrev_converter == NULL || (column->order != SYNCPOOL_ORDER_NUMERIC &&
											   support->comparator != ssup_datum_unsigned_cmp)))
		column->order = SYNCPOOL_ORDER_UNKNOWN;
}

/* The bits of a float sort as it does, once its sign is dealt with.  NaN comes last. */
static inline uint64
float_digit(double value)
{
	uint64 bits;

	if (isnan(value))
		return PG_UINT64_MAX;
	if (value == 0)
		return SIGN_BIT;
	memcpy(&bits, &value, sizeof(bits));
	return value < 0 ? ~bits : bits | SIGN_BIT;
}

static uint64
enum_rank(SyncpoolSortColumn *column, Oid value)
{
	int slot = (int) (value / 2 % lengthof(column->ranks));

	if (column->ranks[slot].value != value)
	{
		HeapTuple tuple = SearchSysCache1(ENUMOID, ObjectIdGetDatum(value));

		if (!HeapTupleIsValid(tuple))
			elog(ERROR, "cache lookup failed for enum value %u", value);
		column->ranks[slot].value = value;
		column->ranks[slot].rank = float_digit(((Form_pg_enum) GETSTRUCT(tuple))->enumsortorder);
		ReleaseSysCache(tuple);
	}
	return column->ranks[slot].rank;
}

static inline uint64
bytes_digit(const char *data, int length, int depth)
{
	int left = length - depth * SYNCPOOL_DIGIT_BYTES;
	uint64 digit = 0;

	if (left > SYNCPOOL_DIGIT_BYTES)
		memcpy(&digit, data + length - left, sizeof(digit));
	else if (left > 0)
		memcpy(&digit, data + length - left, left);
	return (pg_ntoh64(digit) & ~UINT64CONST(0xFF)) |
		   (uint64) Min(Max(left, 0), SYNCPOOL_DIGIT_BYTES + 1);
}

/* The bytes of a string that count. */
static inline const char *
string_of(const SyncpoolSortColumn *column, Datum value, int *length)
{
	char *data = DatumGetPointer(value);

	*length = column->length;
	if (column->length > 0)
		return data;
	*length = (int) VARSIZE_ANY_EXHDR(data);
	if (column->padded)
		*length = bpchartruelen(VARDATA_ANY(data), *length);
	return VARDATA_ANY(data);
}

uint64
syncpool_digit(SyncpoolSortColumn *column, Datum value, int depth)
{
	SyncpoolKeyPlace *place;
	const char *data;
	int length;

	switch (column->order)
	{
		case SYNCPOOL_ORDER_BOOL:
			return DatumGetBool(value);
		case SYNCPOOL_ORDER_INT16:
			return (uint64) ((int64) DatumGetInt16(value) - PG_INT16_MIN);
		case SYNCPOOL_ORDER_INT32:
			return (uint64) ((int64) DatumGetInt32(value) - PG_INT32_MIN);
		case SYNCPOOL_ORDER_INT64:
			return (uint64) DatumGetInt64(value) ^ SIGN_BIT;
		case SYNCPOOL_ORDER_FLOAT4:
			return float_digit(DatumGetFloat4(value));
		case SYNCPOOL_ORDER_FLOAT8:
			return float_digit(DatumGetFloat8(value));
		case SYNCPOOL_ORDER_ENUM:
			return enum_rank(column, DatumGetObjectId(value));
		case SYNCPOOL_ORDER_BYTES:
			data = string_of(column, value, &length);
			return bytes_digit(data, length, depth);
		case SYNCPOOL_ORDER_WEIGHTS:
			data = string_of(column, value, &length);
			place =
				(SyncpoolKeyPlace *) (DatumGetPointer(value) + VARSIZE_ANY(DatumGetPointer(value)));
			if (depth == 0)
				*place = (SyncpoolKeyPlace){0};
			return syncpool_weights_digit(column->weights, data, length, place);
		case SYNCPOOL_ORDER_ABBREVIATED:
			return column->support.abbrev_converter(value, &column->support);
		case SYNCPOOL_ORDER_NUMERIC:
			/* Its abbreviation is signed, and in reverse order. */
			return ~(column->support.abbrev_converter(value, &column->support) ^ SIGN_BIT);
		case SYNCPOOL_ORDER_UNKNOWN:
			break;
	}
	return 0;
}

int
syncpool_digits_compare(SyncpoolSortColumn *column, Datum a, Datum b)
{
	SortSupport support = &column->support;

	CHECK_FOR_INTERRUPTS();
	return support->abbrev_converter ? ApplySortAbbrevFullComparator(a, false, b, false, support) :
									   ApplySortComparator(a, false, b, false, support);
}
