/*
 * hash.c
 *	  The hash of a row, in C and as SQL for the publisher.
 *
 * Each value is hashed with its column's own random seed.  The results are
 * combined by XOR and hashed once more, so that a sum over rows changes when
 * values change places between columns or between rows.  A key's hash is made
 * in the same way from the key's columns.
 *
 * The server's hash functions for most types will not do: they give equal
 * values the same hash (1.0 and 1.00, 0 and -0, strings under a collation), and
 * fold bigints and timestamps to 32 bits.  We use only the two functions
 * beneath them, hash_bytes_extended() and hash_bytes_uint32_extended(), which
 * takes a whole 64-bit number as its seed.  Hash partitioning keeps both from
 * changing between versions.  The first depends on the byte order, so a
 * publisher must pass syncpool_hash_probe() before it may hash its own rows.
 * Strings are hashed in the subscriber's encoding.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "port/pg_bswap.h"
#include "utils/lsyscache.h"
#include "utils/uuid.h"

#include "compat.h"
#include "publisher/quote.h"
#include "verify/column.h"

/* What hash_array_extended() adds to the hash of a single element. */
#define ARRAY_HASH_OFFSET 31

/* Where array_send() says whether the array has a null bitmap, even an idle one. */
#define ARRAY_FLAG_BYTE 7

uint64
syncpool_hash_finish(uint64 combined)
{
	return hash_bytes_uint32_extended(0, combined);
}

static uint64
hash_null(const SyncpoolColumn *column)
{
	return column->via_array ? ARRAY_HASH_OFFSET : 0;
}

static uint64
hash_data(const SyncpoolColumn *column, const void *data, size_t length)
{
	return hash_bytes_extended(data, (int) length, column->seed) + hash_null(column);
}

static uint64
hash_integer(const SyncpoolColumn *column, int64 value)
{
	return syncpool_hash_finish((uint64) value ^ column->seed);
}

static uint64
hash_bits(const SyncpoolColumn *column, uint64 bits, size_t length)
{
	bits = pg_hton64(bits);
	return hash_data(column, (char *) &bits + sizeof(bits) - length, length);
}

/* Replication as text does not keep a NaN's sign and payload. */
static uint64
hash_float(const SyncpoolColumn *column, uint64 bits, size_t length)
{
	if (length == sizeof(float4) && (bits & 0x7FFFFFFF) > 0x7F800000)
		bits = 0x7FC00000;
	if (length == sizeof(float8) && (bits & PG_INT64_MAX) > UINT64CONST(0x7FF0000000000000))
		bits = UINT64CONST(0x7FF8000000000000);
	return hash_bits(column, bits, length);
}

static uint64
read_bits(SyncpoolSourceField field)
{
	uint64 bits = 0;

	for (int i = 0; i < field.length; i++)
		bits = bits << 8 | (uint8) field.data[i];
	return bits;
}

static uint64
hash_sent_array(const SyncpoolColumn *column, SyncpoolSourceField field)
{
	if (field.length > ARRAY_FLAG_BYTE)
		field.data[ARRAY_FLAG_BYTE] = 0;
	return hash_data(column, field.data, field.length);
}

static void
check_width(SyncpoolCodec *codec, SyncpoolSourceField field)
{
	Oid type = codec->column->source_base;

	if (field.length != (type == INT2OID ? 2 : type == INT4OID || type == FLOAT4OID ? 4 : 8))
		ereport(ERROR, errcode(ERRCODE_PROTOCOL_VIOLATION),
				errmsg("the publisher sent a value of the wrong size for column \"%s\"",
					   NameStr(codec->column->name)));
}

/* Of a value from the publisher. */
uint64
syncpool_hash_field(SyncpoolCodec *codec, SyncpoolSourceField field)
{
	const SyncpoolColumn *column = codec->column;

	if (field.data == NULL)
		return hash_null(column);

	switch (column->form)
	{
		case SYNCPOOL_FORM_INTEGER:
			check_width(codec, field);
			return hash_integer(column, field.length == 2 ? (int16) read_bits(field) :
										field.length == 4 ? (int32) read_bits(field) :
															(int64) read_bits(field));
		case SYNCPOOL_FORM_FLOAT:
			check_width(codec, field);
			return hash_float(column, read_bits(field), field.length);
		case SYNCPOOL_FORM_ARRAY:
			return hash_sent_array(column, field);
		default:
			break;
	}
	if (column->slack != SYNCPOOL_SLACK_NONE)
	{
		field.data = syncpool_text_without_slack(codec, syncpool_field_text(codec, field));
		field.length = (int) strlen(field.data);
	}
	return hash_data(column, field.data, field.length);
}

/* Hashes a value as the type's send function would give it. */
static uint64
hash_sent(const SyncpoolColumn *column, SyncpoolTypeIO *io, Datum value)
{
	SyncpoolSourceField field;
	bytea *sent;

	/* A send function costs several times as much as the hash. */
	switch (io->type)
	{
		case TIMESTAMPOID:
		case TIMESTAMPTZOID:
			return hash_bits(column, (uint64) DatumGetInt64(value), sizeof(int64));
		case DATEOID:
			return hash_bits(column, (uint32) DatumGetInt32(value), sizeof(int32));
		case UUIDOID:
			return hash_data(column, DatumGetUUIDP(value)->data, UUID_LEN);
		default:
			break;
	}

	sent = syncpool_type_send(io, value);
	field = (SyncpoolSourceField){VARDATA(sent), (int) (VARSIZE(sent) - VARHDRSZ)};
	if (column->form == SYNCPOOL_FORM_FLOAT)
		return hash_float(column, read_bits(field), field.length);
	if (column->form == SYNCPOOL_FORM_ARRAY)
		return hash_sent_array(column, field);
	return hash_data(column, field.data, field.length);
}

/* Of a local value.  Allocates in the current memory context. */
uint64
syncpool_hash_value(SyncpoolCodec *codec, Datum value, bool isnull)
{
	const SyncpoolColumn *column = codec->column;
	SyncpoolTypeIO *io = column->converted ? &codec->source : &codec->local;
	struct varlena *string;
	char *text;

	if (isnull)
		return hash_null(column);

	/* No value of the publisher's gives this one, so it must match none. */
	if (column->converted && !syncpool_value_convert_back(codec, value, &value))
	{
		text = syncpool_type_print(&codec->local, value);
		return hash_bytes_extended((unsigned char *) text, (int) strlen(text), ~column->seed);
	}

	switch (column->form)
	{
		case SYNCPOOL_FORM_INTEGER:
			return hash_integer(column, syncpool_integer_value(io->type, value));
		case SYNCPOOL_FORM_STRING:
			string = PG_DETOAST_DATUM_PACKED(value);
			return hash_data(column, VARDATA_ANY(string), VARSIZE_ANY_EXHDR(string));
		case SYNCPOOL_FORM_PRINTED:
			text = syncpool_type_print(io, value);
			if (column->slack == SYNCPOOL_SLACK_SCALE)
				text = syncpool_text_trim_scale(text);
			return hash_data(column, text, strlen(text));
		default:
			return hash_sent(column, io, value);
	}
}

/*
 * A cast to text could be the table owner's, and need not print as the type does.
 * That of XML is built in, and keeps the declaration.
 */
static char *
printed(const SyncpoolColumn *column, const char *value)
{
	if (syncpool_type_is_xml(column->source_base))
		value = psprintf("%s::text%s", value, column->source_base == XMLOID ? "" : "[]");
	return psprintf("CASE WHEN num_nulls(%s) = 0 THEN format('%%s', %s) END", value, value);
}

/* What to select in a binary COPY to get the column's values in its form. */
char *
syncpool_field_expression(const SyncpoolColumn *column)
{
	char *name = syncpool_quote_name(NameStr(column->name));

	return column->form == SYNCPOOL_FORM_PRINTED ? printed(column, name) : name;
}

static char *
sent(const SyncpoolColumn *column, const char *value)
{
	Oid function;
	bool is_varlena;

	getTypeBinaryOutputInfo(column->source_base, &function, &is_varlena);
	return psprintf("%s(%s)", get_func_name(function), value);
}

/* The bytes of a column that is hashed by way of an array. */
static char *
bytes_expression(const SyncpoolColumn *column, const char *value)
{
	switch (column->form)
	{
		case SYNCPOOL_FORM_PRINTED:
			return psprintf("textsend(%s)", printed(column, value));
		case SYNCPOOL_FORM_FLOAT:
			return psprintf("CASE WHEN %s = 'NaN' THEN decode('%s', 'hex') ELSE %s END", value,
							column->source_base == FLOAT4OID ? "7fc00000" : "7ff8000000000000",
							sent(column, value));
		case SYNCPOOL_FORM_ARRAY:
			return psprintf("set_byte(%s, %d, 0)", sent(column, value), ARRAY_FLAG_BYTE);
		default:
			return sent(column, value);
	}
}

/* SQL for the hash of one column, which equals syncpool_hash_value() of the same value. */
static char *
value_expression(const SyncpoolColumn *column)
{
	char *value = syncpool_quote_name(NameStr(column->name));
	char *seed = psprintf("'" INT64_FORMAT "'::int8", (int64) column->seed);

	if (column->slack == SYNCPOOL_SLACK_SCALE)
		value = psprintf("trim_scale(%s)", value);

	if (column->via_array)
		return psprintf("hash_array_extended(ARRAY[%s], %s)", bytes_expression(column, value),
						seed);
	if (column->form == SYNCPOOL_FORM_INTEGER)
		return psprintf("coalesce(hashint4extended(0, %s::int8 # %s), 0)", value, seed);
	if (column->form == SYNCPOOL_FORM_SENT)
		return psprintf("coalesce(uuid_hash_extended(%s, %s), 0)", value, seed);
	return psprintf("coalesce(hashtextextended(%s COLLATE \"C\", %s), 0)",
					column->form == SYNCPOOL_FORM_PRINTED ? printed(column, value) : value, seed);
}

/* As a balanced tree, which the widest table cannot make too deep for the parser. */
static char *
combine(List *hashes, int first, int count)
{
	if (count <= 1)
		return count == 0 ? "0" : list_nth(hashes, first);
	return psprintf("(%s # %s)", combine(hashes, first, count / 2),
					combine(hashes, first + count / 2, count - count / 2));
}

/* SQL for the hash of a row or of its key.  Calls only built-in functions. */
char *
syncpool_hash_expression(const SyncpoolLayout *layout, bool only_key)
{
	List *hashes = NIL;

	for (int i = 0; i < layout->ncolumns; i++)
	{
		if (!only_key || layout->columns[i].in_key)
			hashes = lappend(hashes, value_expression(&layout->columns[i]));
	}
	return psprintf("hashint4extended(0, %s)", combine(hashes, 0, list_length(hashes)));
}

/* SQL that is true on a server whose hash functions agree with ours. */
char *
syncpool_hash_probe(void)
{
	static const char sample[] = "a string of more than two blocks";
	const SyncpoolColumn column = {.seed = UINT64CONST(0x0123456789ABCDEF), .via_array = true};

	return psprintf("hashint4extended(0, hash_array_extended(ARRAY['%s'::bytea], " INT64_FORMAT
					")) = '" INT64_FORMAT "'",
					sample, (int64) column.seed,
					(int64) syncpool_hash_finish(hash_data(&column, sample, strlen(sample))));
}
