/*
 * weights.c
 *	  Cheap sort keys for collated text.
 *
 * A collation first compares the primary weights of two strings, in which case
 * and accents do not count.  The C library's and ICU's own sort keys begin with
 * those, but are long and slow to make.  So we ask for the weights of each
 * character once, and string them together.  Of the characters that a language
 * sorts as one, we notice only pairs in ASCII, such as the Czech "ch".
 *
 * To keep keys short, the n-th lowest weight of any ASCII character is written as
 * the byte 2n + 1.  Any other weight is written in full, after the even byte that
 * lies between its neighbors in ASCII.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "mb/pg_wchar.h"
#include "port/pg_bswap.h"
#include "utils/builtins.h"
#include "utils/pg_locale.h"
#include "utils/varlena.h"

#include "server/weights.h"

#define ASCII 128
#define UNITS_REMEMBERED 8191

/* Both libraries end the primary weights with this byte, and have none lower within them. */
#define LEVEL_SEPARATOR 1

/* The weights of a character, or of a pair. */
typedef struct Unit
{
	uint32 text;
	uint8 length;
	uint8 bytes[11]; /* the rest are zero */
} Unit;

struct SyncpoolWeights
{
	SortSupportData support;
	int nascii;
	Unit ascii[ASCII]; /* as the library gives them, distinct and in order */
	Unit units[UNITS_REMEMBERED];

	/* The key of an ASCII character before another, if it is known to be one byte; else 0. */
	uint8 quick[ASCII][ASCII];
};

static Unit
ask_library(SyncpoolWeights *weights, const char *text, int length)
{
	char *string = pnstrdup(text, length);
	uint8 key[256] = {0};
	Unit unit = {0};

	/* The server abbreviates ICU's keys, and does not trust the C library's. */
	if (weights->support.abbrev_converter)
	{
		Datum value = CStringGetTextDatum(string);
		Datum prefix = weights->support.abbrev_converter(value, &weights->support);

		prefix = DatumBigEndianToNative(prefix);
		memcpy(key, &prefix, sizeof(prefix));
		pfree(DatumGetPointer(value));
	}
	else
	{
		pg_locale_t locale = pg_newlocale_from_collation(weights->support.ssup_collation);

		(void) (locale ? strxfrm_l((char *) key, string, sizeof(key), locale->info.lt) :
						 strxfrm((char *) key, string, sizeof(key)));
	}
	pfree(string);

	for (; unit.length < sizeof(unit.bytes) - 1 && key[unit.length] > LEVEL_SEPARATOR;
		 unit.length++)
		unit.bytes[unit.length] = key[unit.length];
	return unit;
}

static int
compare_units(const void *a, const void *b)
{
	return memcmp(((const Unit *) a)->bytes, ((const Unit *) b)->bytes,
				  sizeof(((Unit *) a)->bytes));
}

SyncpoolWeights *
syncpool_weights_create(Oid collation)
{
	SyncpoolWeights *weights;
	Unit all[ASCII - 1];

	if (varstr_cmp("9", 1, "10", 2, collation) < 0)
		return NULL;

	weights = palloc0(sizeof(SyncpoolWeights));
	weights->support = (SortSupportData){.ssup_cxt = CurrentMemoryContext,
										 .ssup_collation = collation,
										 .abbreviate = true};
	varstr_sortsupport(&weights->support, TEXTOID, collation);

	for (int i = 1; i < ASCII; i++)
		all[i - 1] = ask_library(weights, &(char){(char) i}, 1);
	qsort(all, lengthof(all), sizeof(Unit), compare_units);
	for (size_t i = 0; i < lengthof(all); i++)
	{
		if (all[i].length > 0 && (i == 0 || compare_units(&all[i - 1], &all[i]) != 0))
			weights->ascii[weights->nascii++] = all[i];
	}
	return weights;
}

/* Turns the library's weights into ours. */
static Unit
shorten(const SyncpoolWeights *weights, Unit full)
{
	Unit unit = {0};

	for (int done = 0; done < full.length;)
	{
		int left = full.length - done;
		int order = -1;
		int rank = 0;

		while (rank < weights->nascii &&
			   (order = strncmp((char *) weights->ascii[rank].bytes, (char *) full.bytes + done,
								weights->ascii[rank].length)) < 0)
			rank++;
		unit.bytes[unit.length++] = (uint8) (2 * rank + (order == 0));
		if (order != 0)
		{
			memcpy(unit.bytes + unit.length, full.bytes + done, left);
			unit.length += left;
			break;
		}
		done += weights->ascii[rank].length;
	}
	return unit;
}

/* For up to four bytes of text. */
static Unit
look_up(SyncpoolWeights *weights, const char *text, int length)
{
	uint32 packed = 0;
	Unit *unit;

	for (int i = 0; i < length; i++)
		packed = packed << 8 | (uint8) text[i];
	unit = &weights->units[packed % UNITS_REMEMBERED];
	if (unit->text != packed)
	{
		*unit = shorten(weights, ask_library(weights, text, length));
		unit->text = packed;
	}
	return *unit;
}

/* The weights with which the text begins.  Sets *taken to the bytes that they stand for. */
static Unit
first_unit(SyncpoolWeights *weights, const char *text, int length, int *taken)
{
	Unit unit;

	*taken = Min(pg_encoding_mblen(GetDatabaseEncoding(), text), length);
	unit = look_up(weights, text, *taken);
	if (length > 1 && !IS_HIGHBIT_SET(text[0] | text[1]))
	{
		Unit pair = look_up(weights, text, 2);

		if (memcmp(pair.bytes, unit.bytes, unit.length) != 0 ||
			pair.length != unit.length + look_up(weights, text + 1, 1).length)
		{
			*taken = 2;
			return pair;
		}
	}
	return unit;
}

uint64
syncpool_weights_digit(SyncpoolWeights *weights, const char *text, int length,
					   SyncpoolKeyPlace *place)
{
	int done = place->in_unit;
	uint64 digit = 0;
	int size = 0;

	for (int i = place->in_text, taken = 1; i < length; i += taken, taken = 1, done = 0)
	{
		uint8 first = (uint8) text[i];
		uint8 second = i + 1 < length ? (uint8) text[i + 1] : 0;
		bool ascii = (first | second) < ASCII;
		const uint8 *bytes = &weights->quick[first % ASCII][second % ASCII];
		int count = 1;
		Unit unit;

		if (!ascii || *bytes == 0)
		{
			unit = first_unit(weights, text + i, length - i, &taken);
			if (ascii && taken == 1 && unit.length == 1)
				weights->quick[first][second] = unit.bytes[0];
			bytes = unit.bytes;
			count = unit.length;
		}
		for (; done < count; done++)
		{
			if (size == SYNCPOOL_DIGIT_BYTES)
			{
				*place = (SyncpoolKeyPlace){.in_text = i, .in_unit = done};
				return digit | (SYNCPOOL_DIGIT_BYTES + 1);
			}
			digit |= (uint64) bytes[done] << (SYNCPOOL_DIGIT_BYTES - size++) * 8;
		}
	}
	return digit | size;
}
