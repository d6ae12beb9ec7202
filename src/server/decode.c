/*
 * decode.c
 *	  Reading rows of a binary COPY where they lie.
 *
 * The commonest types are read in line, but only when the value is plainly
 * valid and needs no change.  Every other value goes to its type's receive
 * function, which therefore raises all the errors about values.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "commands/copyfrom_internal.h"
#include "executor/executor.h"
#include "mb/pg_wchar.h"
#include "port/pg_bswap.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/uuid.h"

#include "compat.h"
#include "server/decode.h"

#define LABELS_REMEMBERED 16

/* A numeric has digits in base 10000.  On disk, most have a header of 16 bits. */
#define DIGIT_BASE 10000
#define PLACES_PER_DIGIT 4
#define SENT_HEADER_BYTES 8
#define SENT_NEGATIVE 0x4000
#define SHORT_FORM 0x8000
#define SHORT_NEGATIVE 0x2000
#define SHORT_SCALE_SHIFT 7
#define SHORT_WEIGHT_MASK 0x7F
#define SHORT_LIMIT 63 /* for the scale, and for the weight either way */

typedef enum Form
{
	FORM_OTHER,
	FORM_BOOL,
	FORM_16_BITS,
	FORM_32_BITS,
	FORM_64_BITS,
	FORM_DATE,
	FORM_TIMESTAMP,
	FORM_NUMERIC,
	FORM_UUID,
	FORM_TEXT,
	FORM_BYTEA,
	FORM_ENUM
} Form;

typedef struct Label
{
	int length;
	char text[NAMEDATALEN];
	Datum value;
} Label;

typedef struct Column
{
	int index; /* in the table's tuple descriptor */
	Form form;
	int32 typmod;
	const char *name;
	Label *labels; /* of an enum: the first few that were seen */
	int nlabels;
} Column;

struct SyncpoolDecoder
{
	CopyFromState copy;
	int natts; /* of the table */
	int ncolumns;
	Column columns[FLEXIBLE_ARRAY_MEMBER];
};

static Form
form_of(Form_pg_attribute attribute)
{
	switch (attribute->atttypid)
	{
		case BOOLOID:
			return FORM_BOOL;
		case INT2OID:
			return FORM_16_BITS;
		case INT4OID:
		case FLOAT4OID:
			return FORM_32_BITS;
		case INT8OID:
		case FLOAT8OID:
			return FORM_64_BITS;
		case NUMERICOID:
			return FORM_NUMERIC;
		case DATEOID:
			return FORM_DATE;
		case TIMESTAMPOID:
		case TIMESTAMPTZOID:
			return attribute->atttypmod < 0 || attribute->atttypmod == MAX_TIMESTAMP_PRECISION ?
					   FORM_TIMESTAMP :
					   FORM_OTHER;
		case UUIDOID:
			return FORM_UUID;
		case TEXTOID:
		case VARCHAROID:
			return pg_get_client_encoding() == GetDatabaseEncoding() ? FORM_TEXT : FORM_OTHER;
		case BYTEAOID:
			return FORM_BYTEA;
		default:
			return type_is_enum(attribute->atttypid) ? FORM_ENUM : FORM_OTHER;
	}
}

SyncpoolDecoder *
syncpool_decoder_create(CopyFromState copy)
{
	TupleDesc desc = RelationGetDescr(copy->rel);
	SyncpoolDecoder *decoder =
		palloc(offsetof(SyncpoolDecoder, columns) + list_length(copy->attnumlist) * sizeof(Column));

	decoder->copy = copy;
	decoder->natts = desc->natts;
	decoder->ncolumns = list_length(copy->attnumlist);
	foreach_int(attnum, copy->attnumlist)
	{
		Form_pg_attribute attribute = TupleDescAttr(desc, attnum - 1);
		Form form = form_of(attribute);

		decoder->columns[foreach_current_index(attnum)] = (Column){
			.index = attnum - 1,
			.form = form,
			.typmod = attribute->atttypmod,
			.name = pstrdup(NameStr(attribute->attname)),
			.labels = form == FORM_ENUM ? palloc(LABELS_REMEMBERED * sizeof(Label)) : NULL,
		};
	}
	return decoder;
}

static inline int16
read_16(const char *data)
{
	uint16 value;

	memcpy(&value, data, sizeof(value));
	return (int16) pg_ntoh16(value);
}

static inline int32
read_32(const char *data)
{
	uint32 value;

	memcpy(&value, data, sizeof(value));
	return (int32) pg_ntoh32(value);
}

static inline int64
read_64(const char *data)
{
	uint64 value;

	memcpy(&value, data, sizeof(value));
	return (int64) pg_ntoh64(value);
}

static inline Datum
make_varlena(const char *data, int length)
{
	struct varlena *value = palloc(VARHDRSZ + (Size) length);

	SET_VARSIZE(value, VARHDRSZ + length);
	memcpy(VARDATA(value), data, length);
	return PointerGetDatum(value);
}

/* Would a numeric column neither round such a value nor find it too large? */
static inline bool
fits_numeric(int32 typmod, int weight, int scale)
{
	int precision = (typmod - VARHDRSZ) >> 16;

	return typmod < VARHDRSZ || (((typmod - VARHDRSZ) & 0xFFFF) == scale &&
								 (weight + 1) * PLACES_PER_DIGIT <= precision - scale);
}

/* Takes a finite value that has the short form, no zero at either end and no hidden places. */
static inline bool
read_numeric(int32 typmod, const char *data, int length, Datum *value)
{
	static const int units[PLACES_PER_DIGIT] = {1, 10, 100, 1000};
	int ndigits;
	int weight;
	int sign;
	int scale;
	int hidden;
	char *result;
	uint16 *words;

	if (length <= SENT_HEADER_BYTES)
		return false;
	ndigits = read_16(data);
	weight = read_16(data + 2);
	sign = read_16(data + 4);
	scale = read_16(data + 6);
	hidden = Max((ndigits - 1 - weight) * PLACES_PER_DIGIT - scale, 0);
	if (length != SENT_HEADER_BYTES + 2 * ndigits || (sign & ~SENT_NEGATIVE) != 0 || scale < 0 ||
		scale > SHORT_LIMIT || abs(weight) > SHORT_LIMIT || hidden >= PLACES_PER_DIGIT ||
		!fits_numeric(typmod, weight, scale))
		return false;

	result = palloc(VARHDRSZ + (1 + ndigits) * sizeof(uint16));
	SET_VARSIZE(result, VARHDRSZ + (1 + ndigits) * sizeof(uint16));
	words = (uint16 *) VARDATA(result);
	words[0] = SHORT_FORM | (sign ? SHORT_NEGATIVE : 0) | scale << SHORT_SCALE_SHIFT |
			   (weight & SHORT_WEIGHT_MASK);
	data += SENT_HEADER_BYTES;
	for (int i = 1; i <= ndigits; i++, data += 2)
	{
		if ((words[i] = (uint16) read_16(data)) >= DIGIT_BASE)
			return false;
	}
	*value = PointerGetDatum(result);
	return words[1] != 0 && words[ndigits] != 0 && words[ndigits] % units[hidden] == 0;
}

/* Returns false if the value is one for the receive function. */
static inline bool
read_plain(const Column *column, char *data, int length, Datum *value)
{
	switch (column->form)
	{
		case FORM_BOOL:
			if (length != 1)
				return false;
			*value = BoolGetDatum(*data != 0);
			return true;
		case FORM_16_BITS:
			if (length != sizeof(int16))
				return false;
			*value = Int16GetDatum(read_16(data));
			return true;
		case FORM_32_BITS:
		case FORM_DATE:
			if (length != sizeof(int32) ||
				(column->form == FORM_DATE && !IS_VALID_DATE(read_32(data))))
				return false;
			*value = Int32GetDatum(read_32(data));
			return true;
		case FORM_64_BITS:
		case FORM_TIMESTAMP:
			if (length != sizeof(int64) ||
				(column->form == FORM_TIMESTAMP && !IS_VALID_TIMESTAMP(read_64(data))))
				return false;
			*value = Int64GetDatum(read_64(data));
			return true;
		case FORM_NUMERIC:
			return read_numeric(column->typmod, data, length, value);
		case FORM_UUID:
			*value = PointerGetDatum(data);
			return length == UUID_LEN;
		case FORM_TEXT:
			if ((column->typmod >= VARHDRSZ && length > column->typmod - VARHDRSZ) ||
				pg_encoding_verifymbstr(GetDatabaseEncoding(), data, length) != length)
				return false;
			*value = make_varlena(data, length);
			return true;
		case FORM_BYTEA:
			*value = make_varlena(data, length);
			return true;
		case FORM_ENUM:
			for (const Label *label = column->labels; label < column->labels + column->nlabels;
				 label++)
			{
				if (label->length == length && memcmp(label->text, data, length) == 0)
				{
					*value = label->value;
					return true;
				}
			}
			return false;
		case FORM_OTHER:
			break;
	}
	return false;
}

static Datum
receive(CopyFromState copy, Column *column, char *data, int length)
{
	StringInfoData field = {.data = data, .len = length, .maxlen = length + 1};
	char next = data[length];
	Datum value;

	/* Receive functions expect a terminator. */
	data[length] = '\0';
	value = ReceiveFunctionCall(&copy->in_functions[column->index], &field,
								copy->typioparams[column->index], column->typmod);
	data[length] = next;
	if (field.cursor != field.len)
		ereport(ERROR, errcode(ERRCODE_INVALID_BINARY_REPRESENTATION),
				errmsg("incorrect binary data format"));

	if (column->form == FORM_ENUM && column->nlabels < LABELS_REMEMBERED && length < NAMEDATALEN)
	{
		Label *label = &column->labels[column->nlabels++];

		label->length = length;
		memcpy(label->text, data, length);
		label->value = value;
	}
	return value;
}

static void __attribute__((noreturn)) malformed(const char *message)
{
	ereport(ERROR, errcode(ERRCODE_BAD_COPY_FILE_FORMAT), errmsg_internal("%s", message));
}

bool
syncpool_decode_row(SyncpoolDecoder *decoder, char *message, int length, ExprContext *context,
					Datum *values, bool *nulls)
{
	CopyFromState copy = decoder->copy;
	const char *end = message + length;
	char *next;
	int count;

	copy->cur_lineno++;
	if (length < (int) sizeof(int16))
		malformed("unexpected EOF in COPY data");
	count = read_16(message);
	next = message + sizeof(int16);
	if (count == -1 && next != end)
		malformed("received copy data after EOF marker");
	if (count == -1)
		return false;
	if (count != decoder->ncolumns)
		malformed(psprintf("row field count is %d, expected %d", count, decoder->ncolumns));

	if (count < decoder->natts)
		memset(nulls, true, decoder->natts);
	for (Column *column = decoder->columns; column < decoder->columns + count; column++)
	{
		int32 size;

		copy->cur_attname = column->name;
		if (end - next < (int) sizeof(int32))
			malformed("unexpected EOF in COPY data");
		size = read_32(next);
		next += sizeof(int32);
		if (size < -1)
			malformed("invalid field size");
		if (size > end - next)
			malformed("unexpected EOF in COPY data");

		/* A domain checks a null too. */
		nulls[column->index] = size == -1;
		if (size == -1 && column->form == FORM_OTHER)
			(void) ReceiveFunctionCall(&copy->in_functions[column->index], NULL,
									   copy->typioparams[column->index], column->typmod);
		if (size == -1)
			continue;

		if (!read_plain(column, next, size, &values[column->index]))
			values[column->index] = receive(copy, column, next, size);
		next += size;
	}
	copy->cur_attname = NULL;
	if (next != end)
		malformed("extra data after last expected column");

	for (int i = 0; i < copy->num_defaults; i++)
		values[copy->defmap[i]] = ExecEvalExpr(syncpool_copy_default(copy, i), context,
											   &nulls[copy->defmap[i]]);
	return true;
}
