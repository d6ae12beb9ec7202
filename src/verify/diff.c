/*
 * diff.c
 *	  syncpool.diff(): lists the rows in which a table differs.
 *
 * It runs the rounds of verify(), until one has a cut that leaves no doubt.
 */
#include "postgres.h"

#include <limits.h>

#include "funcapi.h"
#include "nodes/makefuncs.h"
#include "optimizer/optimizer.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/jsonb.h"
#include "utils/lsyscache.h"

#include "sql/access.h"
#include "verify/differences.h"

/* Below this, another pass would cost more than the rows that it saves. */
#define SPARE_BYTES (64 * 1024)

PG_FUNCTION_INFO_V1(syncpool_diff);

typedef struct Listing
{
	const SyncpoolCompared *table;
	ReturnSetInfo *set;
	pg_tz *zone; /* the caller's */
	int64 max_rows;
	int64 found; /* one more, if there are more */
} Listing;

/* As to_jsonb() gives it in the caller's session.  The type must be built in. */
static Datum
to_json_value(const Listing *listing, Oid type, Datum value)
{
	pg_tz *zone = session_timezone;
	Const *argument = makeConst(type, -1, InvalidOid, get_typlen(type), value, false,
								get_typbyval(type));
	FuncExpr *call = makeFuncExpr(F_TO_JSONB, JSONBOID, list_make1(argument), InvalidOid,
								  InvalidOid, COERCE_EXPLICIT_CALL);
	Expr *volatile result = NULL;

	session_timezone = listing->zone;
	PG_TRY();
	{
		result = evaluate_expr((Expr *) call, JSONBOID, -1, InvalidOid);
	}
	PG_FINALLY();
	{
		session_timezone = zone;
	}
	PG_END_TRY();
	return castNode(Const, result)->constvalue;
}

/* A type that is not built in may have its owner's cast to json, so it goes by its text. */
static Datum
column_to_json(const Listing *listing, SyncpoolCodec *codec, const SyncpoolRow *row, int i)
{
	const SyncpoolColumn *column = codec->column;
	char *text;

	if (row->fields == NULL && column->base < FirstGenbkiObjectId)
		return to_json_value(listing, column->base, row->values[i]);

	text = row->fields ? syncpool_field_text(codec, row->fields[i]) :
						 syncpool_type_print(&codec->local, row->values[i]);
	if (row->fields && OidIsValid(column->source_base))
		return to_json_value(listing, column->source_base,
							 syncpool_type_parse(&codec->source, text));
	if (type_is_enum(get_element_type(column->base)))
		return to_json_value(listing, TEXTARRAYOID,
							 OidInputFunctionCall(F_ARRAY_IN, text, TEXTOID, -1));
	return to_json_value(listing, TEXTOID, CStringGetTextDatum(text));
}

/* The row's key as a jsonb object, by column name. */
static Datum
key_of(const Listing *listing, const SyncpoolRow *row, SyncpoolCodec *codecs)
{
	const SyncpoolLayout *layout = listing->table->layout;
	JsonbParseState *state = NULL;

	(void) pushJsonbValue(&state, WJB_BEGIN_OBJECT, NULL);
	for (int i = 0; i < layout->ncolumns; i++)
	{
		char *name = pstrdup(NameStr(layout->columns[i].name));
		JsonbValue key = {.type = jbvString, .val.string = {(int) strlen(name), name}};
		JsonbValue value = {.type = jbvNull};

		if (!layout->columns[i].in_key)
			continue;
		if (row->fields ? row->fields[i].data != NULL : !row->nulls[i])
			JsonbToJsonbValue(DatumGetJsonbP(column_to_json(listing, &codecs[i], row, i)), &value);
		(void) pushJsonbValue(&state, WJB_KEY, &key);
		(void) pushJsonbValue(&state, WJB_VALUE, &value);
	}
	return JsonbPGetDatum(JsonbValueToJsonb(pushJsonbValue(&state, WJB_END_OBJECT, NULL)));
}

static bool
list_difference_row(const SyncpoolRow *theirs, const SyncpoolRow *ours, SyncpoolCodec *codecs,
					void *arg)
{
	Listing *listing = arg;
	Datum values[2];
	bool nulls[2] = {false, false};

	if (listing->found++ == listing->max_rows)
		return false;
	values[0] = key_of(listing, theirs ? theirs : ours, codecs);
	values[1] = CStringGetTextDatum(ours == NULL   ? "missing" :
									theirs == NULL ? "extra" :
													 "changed");
	tuplestore_putvalues(listing->set->setResult, listing->set->setDesc, values, nulls);
	return true;
}

static void
restart(void *arg)
{
	Listing *listing = arg;

	tuplestore_clear(listing->set->setResult);
	listing->found = 0;
}

/* Says whatever keeps the rows from being the whole truth. */
static void
report(const Listing *listing)
{
	const SyncpoolCompared *table = listing->table;
	const char *name = table->source.relname;
	const char *excuse = table->withheld ? table->withheld : table->shared;

	/* A missing column is a difference that no row stands for. */
	if (table->verdict != SYNCPOOL_EQUAL &&
		(table->verdict != SYNCPOOL_DIFFERENT || listing->found == 0))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("could not list the differing rows of table \"%s\": %s", name,
					   table->detail ? table->detail : "only its checksums differ"));

	if (table->uncompared)
		ereport(WARNING,
				errmsg("rows of table \"%s\" may differ unseen: %s", name, table->uncompared));
	if (listing->found > 0 && table->behind)
		ereport(WARNING,
				errmsg("the apply worker is stopped or behind, so changes that it has yet to apply"
					   " are among the differences of table \"%s\"",
					   name));
	if (listing->found > 0 && excuse)
		ereport(WARNING, errmsg("rows of table \"%s\" may rightly differ: %s", name, excuse));
	if (listing->found > listing->max_rows)
		ereport(WARNING,
				errmsg("more rows of table \"%s\" differ than the " INT64_FORMAT " listed", name,
					   listing->max_rows),
				errhint("Raise max_rows, or pass null for all."));
}

Datum
syncpool_diff(PG_FUNCTION_ARGS)
{
	Subscription *sub = syncpool_arg_owned_subscription(fcinfo);
	SyncpoolCompared *table = syncpool_compared_create(syncpool_arg_table(fcinfo, 1, sub));
	Listing listing = {.table = table,
					   .set = (ReturnSetInfo *) fcinfo->resultinfo,
					   .zone = session_timezone,
					   .max_rows = PG_ARGISNULL(2) ? PG_INT64_MAX : PG_GETARG_INT64(2)};
	SyncpoolSearch search = {.max_buckets = (int) Min(listing.max_rows, INT_MAX - 1) + 1,
							 .max_rows = PG_INT64_MAX,
							 .spare_bytes = SPARE_BYTES,
							 .visit = list_difference_row,
							 .arg = &listing};

	if (listing.max_rows < 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("max_rows must not be negative"));
	if (table == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE), errmsg("the table was dropped"));

	InitMaterializedSRF(fcinfo, 0);
	table->search = &search;
	table->restart = restart;
	syncpool_verifier_run(sub, list_make1(table));
	report(&listing);
	return (Datum) 0;
}
