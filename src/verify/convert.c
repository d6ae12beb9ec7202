/*
 * convert.c
 *	  Takes values from the publisher's type to the subscriber's, and back.
 *
 * Replication prints a value with the publisher's type and reads it with the
 * subscriber's, which can round it or cut it.  So values are compared in the
 * publisher's type.  A local value stands for the one that we get by converting
 * it back, provided that replicating that one gives the local value again.  Two
 * values thus match only if the one is the other's copy and nothing was lost.
 *
 * Only types that are built in are converted.  The input function of another
 * can run the constraints of a domain, which are somebody else's code.
 */
#include "postgres.h"

#include "access/transam.h"
#include "lib/stringinfo.h"
#include "mb/pg_wchar.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/bytea.h"
#include "utils/lsyscache.h"

#include "verify/column.h"

/* One conversion, for attempt(). */
typedef struct Conversion
{
	SyncpoolCodec *codec;
	SyncpoolSourceField field;
	Datum value;
	Datum result;
} Conversion;

static pg_tz *
find_zone(const char *name)
{
	pg_tz *zone = pg_tzset(name);

	if (zone == NULL)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("the publisher's time zone \"%s\" is not known here", name),
				errhint("Update the time zone database of this server."));
	return zone;
}

/* One for each column, in the current memory context. */
SyncpoolCodec *
syncpool_codecs_create(const SyncpoolLayout *layout)
{
	SyncpoolCodec *codecs = palloc0(layout->ncolumns * sizeof(SyncpoolCodec));

	for (int i = 0; i < layout->ncolumns; i++)
	{
		const SyncpoolColumn *column = &layout->columns[i];
		SyncpoolCodec *codec = &codecs[i];

		codec->column = column;
		codec->conventions = &layout->conventions;
		codec->local.type = column->base;
		codec->local.typmod = column->typmod;
		codec->source.type = column->source_base;
		codec->source.typmod = column->source_typmod;
		codec->local.context = codec->source.context = CurrentMemoryContext;
		codec->local.whole_xml = codec->source.whole_xml = !layout->as_text;
		codec->publisher_zone = codec->local_zone = session_timezone;
		if (column->converted && (syncpool_type_follows_settings(column->base) ||
								  syncpool_type_follows_settings(column->source_base)))
		{
			codec->publisher_zone = find_zone(layout->conventions.publisher_zone);
			codec->local_zone = find_zone(layout->conventions.local_zone);
		}
	}
	return codecs;
}

/* Does a built-in type's text depend on a setting that replication does not fix? */
bool
syncpool_type_follows_settings(Oid type)
{
	Oid element = get_element_type(type);

	type = OidIsValid(element) ? element : type;
	return type == TIMESTAMPTZOID || type == TIMETZOID || type == TSTZRANGEOID ||
		   type == TSTZMULTIRANGEOID || type == BYTEAOID;
}

static FmgrInfo *
look_up(SyncpoolTypeIO *io, FmgrInfo *info, IOFuncSelector which)
{
	int16 length;
	bool by_value;
	char alignment;
	char delimiter;
	Oid function;

	if (OidIsValid(info->fn_oid))
		return info;
	get_type_io_data(io->type, which, &length, &by_value, &alignment, &delimiter, &io->ioparam,
					 &function);
	fmgr_info_cxt(function, info, io->context);
	return info;
}

char *
syncpool_type_print(SyncpoolTypeIO *io, Datum value)
{
	if (io->whole_xml && io->type == XMLOID)
		return TextDatumGetCString(value);
	if (io->whole_xml && io->type == XMLARRAYOID)
	{
		ArrayType *texts = DatumGetArrayTypePCopy(value);

		ARR_ELEMTYPE(texts) = TEXTOID;
		value = PointerGetDatum(texts);
	}
	return OutputFunctionCall(look_up(io, &io->output, IOFunc_output), value);
}

Datum
syncpool_type_parse(SyncpoolTypeIO *io, char *text)
{
	FmgrInfo *input = look_up(io, &io->input, IOFunc_input);

	return InputFunctionCall(input, text, io->ioparam, io->typmod);
}

bytea *
syncpool_type_send(SyncpoolTypeIO *io, Datum value)
{
	return SendFunctionCall(look_up(io, &io->send, IOFunc_send), value);
}

static Datum
receive(SyncpoolTypeIO *io, SyncpoolSourceField field)
{
	FmgrInfo *function = look_up(io, &io->receive, IOFunc_receive);
	StringInfoData buffer;

	initStringInfo(&buffer);
	appendBinaryStringInfo(&buffer, field.data, field.length);
	return ReceiveFunctionCall(function, &buffer, io->ioparam, io->typmod);
}

/*
 * Calls the function, which may change the settings for times and bytea, and
 * puts those back.  If "soft", a data exception gives false.  That needs no
 * subtransaction, since built-in types hold nothing but memory when they
 * reject a value.
 */
static bool
attempt(bool (*function)(Conversion *), Conversion *conversion, bool soft)
{
	MemoryContext caller = CurrentMemoryContext;
	pg_tz *zone = session_timezone;
	int format = bytea_output;
	volatile bool succeeded = false;

	PG_TRY();
	{
		succeeded = function(conversion);
	}
	PG_CATCH();
	{
		session_timezone = zone;
		bytea_output = format;
		MemoryContextSwitchTo(caller);
		if (!soft || ERRCODE_TO_CATEGORY(CopyErrorData()->sqlerrcode) != ERRCODE_DATA_EXCEPTION)
			PG_RE_THROW();
		FlushErrorState();
	}
	PG_END_TRY();

	session_timezone = zone;
	bytea_output = format;
	return succeeded;
}

/* What the WAL sender and the apply worker make of a value.  Within attempt(). */
static Datum
replicate(SyncpoolCodec *codec, Datum original)
{
	char *text;

	session_timezone = codec->publisher_zone;
	bytea_output = codec->conventions->publisher_bytea_output;
	text = syncpool_type_print(&codec->source, original);
	session_timezone = codec->local_zone;
	return syncpool_type_parse(&codec->local, text);
}

/* A local value as text that the publisher's type has the best chance to read. */
static char *
print_for_source(SyncpoolCodec *codec, Datum value)
{
	Oid from = codec->local.type;
	Oid to = codec->source.type;
	char *text;

	/* The shortest text of a large float is not the integer that it holds. */
	if ((from == FLOAT4OID || from == FLOAT8OID) && syncpool_type_is_integer(to))
		return psprintf("%.0f", from == FLOAT4OID ? DatumGetFloat4(value) : DatumGetFloat8(value));
	if (from == BOOLOID && (syncpool_type_is_integer(to) || to == NUMERICOID || to == BITOID))
		return DatumGetBool(value) ? "1" : "0";
	if (from == BPCHAROID)
		return syncpool_type_print(&codec->local, DirectFunctionCall1(rtrim1, value));

	if (from == MONEYOID)
		text = DatumGetCString(
			DirectFunctionCall1(numeric_out, DirectFunctionCall1(cash_numeric, value)));
	else
		text = syncpool_type_print(&codec->local, value);
	if (syncpool_type_is_integer(to) || to == INT2ARRAYOID || to == INT4ARRAYOID ||
		to == INT8ARRAYOID)
		return syncpool_text_trim_scale(text);
	return text;
}

static bool
convert_back(Conversion *conversion)
{
	SyncpoolCodec *codec = conversion->codec;
	char *text;

	session_timezone = codec->local_zone;
	text = print_for_source(codec, conversion->value);
	session_timezone = codec->publisher_zone;
	conversion->result = syncpool_type_parse(&codec->source, text);

	text = syncpool_type_print(&codec->local, replicate(codec, conversion->result));
	return strcmp(text, syncpool_type_print(&codec->local, conversion->value)) == 0;
}

/* Finds the value of the publisher's type that is replicated as this one, if any. */
bool
syncpool_value_convert_back(SyncpoolCodec *codec, Datum value, Datum *original)
{
	Conversion conversion = {.codec = codec, .value = value};

	if (!attempt(convert_back, &conversion, true))
		return false;
	*original = conversion.result;
	return true;
}

static bool
is_text(const SyncpoolColumn *column)
{
	return column->form == SYNCPOOL_FORM_PRINTED ||
		   (column->form == SYNCPOOL_FORM_STRING && column->source_base != BYTEAOID);
}

/* How the publisher's type prints a value that is not null. */
char *
syncpool_field_text(SyncpoolCodec *codec, SyncpoolSourceField field)
{
	if (!is_text(codec->column))
		return syncpool_type_print(&codec->source, receive(&codec->source, field));
	(void) pg_verifymbstr(field.data, field.length, false);
	return pnstrdup(field.data, field.length);
}

static bool
convert_field(Conversion *conversion)
{
	SyncpoolCodec *codec = conversion->codec;
	const SyncpoolColumn *column = codec->column;
	SyncpoolSourceField field = conversion->field;

	if (!is_text(column) && column->source_base == column->base)
		conversion->result = receive(&codec->local, field);
	else if (column->converted)
		conversion->result =
			replicate(codec,
					  syncpool_type_parse(&codec->source, syncpool_field_text(codec, field)));
	else
		conversion->result = syncpool_type_parse(&codec->local, syncpool_field_text(codec, field));
	return true;
}

/*
 * What replication stores for a value that is not null, before the constraints
 * of the column's own domain.  Those of any domain within the type are run.
 */
Datum
syncpool_field_convert(SyncpoolCodec *codec, SyncpoolSourceField field)
{
	Conversion conversion = {.codec = codec, .field = field};

	(void) attempt(convert_field, &conversion, false);
	return conversion.result;
}

/* The same for a local type that is built in; false if it rejects the value. */
bool
syncpool_field_try_convert(SyncpoolCodec *codec, SyncpoolSourceField field, Datum *value)
{
	Conversion conversion = {.codec = codec, .field = field};

	if (!attempt(convert_field, &conversion, true))
		return false;
	*value = conversion.result;
	return true;
}

static bool
receive_text(Conversion *conversion)
{
	session_timezone = conversion->codec->local_zone;
	conversion->result = syncpool_type_parse(&conversion->codec->local, conversion->field.data);
	return true;
}

/* What the apply worker makes of a value in the stream; false if it would reject it. */
bool
syncpool_text_try_receive(SyncpoolCodec *codec, char *text, Datum *value)
{
	Conversion conversion = {.codec = codec, .field = {text}};

	if (!attempt(receive_text, &conversion, codec->local.type < FirstGenbkiObjectId))
		return false;
	*value = conversion.result;
	return true;
}

/* Does what trim_scale() does to each number in the text, in place. */
char *
syncpool_text_trim_scale(char *text)
{
	char *out = text;

	for (const char *in = text; *in;)
	{
		size_t length = *in == '.' ? 1 + strspn(in + 1, "0123456789") : 1;
		size_t kept = length;

		while (kept > 1 && in[kept - 1] == '0')
			kept--;
		if (kept == 1 && length > 1)
			kept = 0;
		memmove(out, in, kept);
		out += kept;
		in += length;
	}
	*out = '\0';
	return text;
}

/* The members of all the objects in valid JSON. */
static int
count_members(const char *json)
{
	bool in_string = false;
	int count = 0;

	for (; *json; json++)
	{
		if (*json == '\\' && json[1] != '\0')
			json++;
		else if (*json == '"')
			in_string = !in_string;
		else if (*json == ':' && !in_string)
			count++;
	}
	return count;
}

static bool
has_same_bytes(const char *left, const char *right)
{
	int balance[PG_UINT8_MAX + 1] = {0};

	for (; *left; left++)
		balance[(uint8) *left]++;
	for (; *right; right++)
		balance[(uint8) *right]--;
	for (size_t i = 0; i < lengthof(balance); i++)
	{
		if (balance[i] != 0)
			return false;
	}
	return true;
}

/*
 * The publisher's text of a value as the local type would print it, unless
 * that would drop more than the column's slack: a repeated key, say.
 */
char *
syncpool_text_without_slack(SyncpoolCodec *codec, char *text)
{
	SyncpoolSourceField field = {text, (int) strlen(text)};
	char *reprinted;
	Datum value;

	if (codec->column->slack == SYNCPOOL_SLACK_SCALE)
		return syncpool_text_trim_scale(text);

	if (codec->column->slack == SYNCPOOL_SLACK_ORDER)
	{
		reprinted = syncpool_type_print(&codec->local, syncpool_field_convert(codec, field));
		return has_same_bytes(text, reprinted) ? reprinted : text;
	}

	if (!syncpool_field_try_convert(codec, field, &value))
		return text;
	reprinted = syncpool_type_print(&codec->local, value);
	return count_members(text) == count_members(reprinted) ? reprinted : text;
}
