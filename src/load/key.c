/*
 * key.c
 *	  The key by which a long copy knows the rows that change while it runs.
 *
 * It is the source's replica identity index or, under REPLICA IDENTITY FULL, its
 * primary key.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_index.h"
#include "catalog/pg_type.h"
#include "common/hashfn.h"
#include "mb/pg_wchar.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "compat.h"
#include "load/key.h"
#include "load/stage.h"
#include "publisher/db.h"
#include "publisher/quote.h"
#include "target/table.h"

static bool
is_string(Oid type)
{
	return type == TEXTOID || type == VARCHAROID;
}

bool
syncpool_key_has_text(const SyncpoolKey *key)
{
	for (int i = 0; i < key->ncolumns; i++)
	{
		if (is_string(key->columns[i].type) || key->columns[i].type == BPCHAROID)
			return true;
	}
	return false;
}

/* Conversions from a multibyte encoding map some characters to one, as EUC_JP's two codes for a
 * sign. */
static bool
text_converts_back(const SyncpoolConn *conn)
{
	const char *name = PQparameterStatus(conn->pg, "server_encoding");
	int encoding = name ? pg_char_to_encoding(name) : -1;

	return encoding == GetDatabaseEncoding() ||
		   (encoding >= 0 && pg_encoding_max_length(encoding) == 1);
}

/* Does each value of the publisher's type become a value of its own here, and print one way? */
static bool
converts_exactly(Oid from, int32 from_typmod, Oid to, int32 to_typmod)
{
	static const Oid types[] = {BOOLOID, BYTEAOID,	   INT2OID,		   INT4OID,
								INT8OID, NUMERICOID,   BPCHAROID,	   DATEOID,
								TIMEOID, TIMESTAMPOID, TIMESTAMPTZOID, UUIDOID,
								INETOID, CIDROID,	   OIDOID,		   MACADDROID};

	if (is_string(from) && is_string(to))
		return to_typmod < 0 || (from_typmod >= 0 && to_typmod >= from_typmod);
	if ((from == INT2OID || from == INT4OID) && (to == INT4OID || to == INT8OID))
		return true;

	for (size_t i = 0; i < lengthof(types); i++)
	{
		if (from == types[i])
			return to == from && (to_typmod < 0 || to_typmod == from_typmod);
	}
	return false;
}

/* From this row of key_columns.sql.  False if the local column will not do. */
static bool
describe_column(SyncpoolKeyColumn *column, Oid relid, const SyncpoolResult *result, int row)
{
	AttrNumber number;
	int32 typmod;
	Oid collation;
	Oid function;

	column->name = syncpool_get(result, row, "attname");
	if ((number = get_attnum(relid, column->name)) <= 0)
		return false;

	get_atttypetypmodcoll(relid, number, &column->type, &typmod, &collation);
	column->type = getBaseTypeAndTypmod(column->type, &typmod);
	get_typlenbyval(column->type, &column->length, &column->by_value);
	getTypeInputInfo(column->type, &function, &column->input_parameter);
	fmgr_info(function, &column->input);
	return converts_exactly((Oid) syncpool_get_int(result, row, "type"),
							(int32) syncpool_get_int(result, row, "typmod"), column->type, typmod);
}

/* A stage's copy of such an index would not check the rows that are fetched again. */
static bool
has_exclusion_constraint(Oid relid)
{
	foreach_oid(indexid,
				syncpool_leaf_indexes(syncpool_table_leaves(syncpool_table_tree(relid, NoLock))))
	{
		HeapTuple tuple = SearchSysCacheCopy1(INDEXRELID, ObjectIdGetDatum(indexid));

		if (HeapTupleIsValid(tuple) && ((Form_pg_index) GETSTRUCT(tuple))->indisexclusion)
			return true;
	}
	return false;
}

const char *
syncpool_key_find(SyncpoolConn *conn, Oid source_oid, Oid relid, SyncpoolKey *key)
{
	SyncpoolResult *result = syncpool_query(syncpool_publisher_db(conn), "key_columns", "relid",
											psprintf("%u", source_oid), NULL);

	key->ncolumns = result->count;
	if (key->ncolumns == 0 || key->ncolumns > INDEX_MAX_KEYS)
		return "it has no primary key or replica identity index";
	if (syncpool_get_bool(result, 0, "has_unlogged_part"))
		return "one of its partitions is unlogged on the publisher";

	for (int i = 0; i < key->ncolumns; i++)
	{
		if (!describe_column(&key->columns[i], relid, result, i))
			return psprintf("its key column \"%s\" is not of the same simple type on both servers",
							key->columns[i].name);
		if (syncpool_get_bool(result, i, "missing_in_part"))
			return psprintf("the replica identity of a partition lacks its key column \"%s\"",
							key->columns[i].name);

		/* Its index may miss rows, and may have let a key in twice. */
		if (syncpool_get_bool(result, i, "collation_changed"))
			return psprintf("the collation of its key column \"%s\" has changed on the publisher",
							key->columns[i].name);
	}
	if (syncpool_key_has_text(key) && !text_converts_back(conn))
		return "its key holds text, which may not convert back to the publisher's encoding";
	return has_exclusion_constraint(relid) ? "it has an exclusion constraint" : NULL;
}

const char *
syncpool_key_choose(SyncpoolConn *conn, const SyncpoolSource *source, Oid relid, SyncpoolKey *key)
{
	const char *why;

	if (source->partly_published)
		return "a publication leaves out its inserts, updates or deletes";
	if ((why = syncpool_key_find(conn, source->oid, relid, key)) != NULL)
		return why;

	for (int k = 0; k < key->ncolumns; k++)
	{
		bool published = false;

		for (int i = 0; i < source->natts; i++)
			published |= strcmp(source->attnames[i], key->columns[k].name) == 0;
		if (!published)
			return psprintf("its key column \"%s\" is not published", key->columns[k].name);
	}
	return NULL;
}

int64
syncpool_key_signature(const SyncpoolKey *key)
{
	uint64 signature = 0;

	for (int i = 0; i < key->ncolumns; i++)
		signature = hash_bytes_extended((const unsigned char *) key->columns[i].name,
										(int) strlen(key->columns[i].name),
										signature + key->columns[i].type);
	return (int64) signature;
}

void
syncpool_key_input(SyncpoolKey *key, char **texts, Datum *values)
{
	for (int i = 0; i < key->ncolumns; i++)
		values[i] = InputFunctionCall(&key->columns[i].input, texts[i],
									  key->columns[i].input_parameter, -1);
}

/* The bits of a Datum beyond a narrow value depend on who made it. */
static Datum
canonical(const SyncpoolKeyColumn *column, Datum value)
{
	if (!column->by_value || column->length == sizeof(Datum))
		return value;
	return value & (((Datum) 1 << (column->length * BITS_PER_BYTE)) - 1);
}

int32
syncpool_key_hash(const SyncpoolKey *key, const Datum *values)
{
	uint32 hash = 0;

	for (int i = 0; i < key->ncolumns; i++)
	{
		const SyncpoolKeyColumn *column = &key->columns[i];
		Datum value = canonical(column, values[i]);

		/* It is stored, and minor releases differ in how they widen a value. */
		hash = hash_combine(hash, column->by_value ?
									  hash_bytes((const unsigned char *) &value, sizeof(Datum)) :
									  datum_image_hash(value, false, column->length));
	}
	return (int32) hash;
}

bool
syncpool_key_equal(const SyncpoolKey *key, const Datum *a, const Datum *b)
{
	for (int i = 0; i < key->ncolumns; i++)
	{
		const SyncpoolKeyColumn *column = &key->columns[i];

		if (!datum_image_eq(canonical(column, a[i]), canonical(column, b[i]), column->by_value,
							column->length))
			return false;
	}
	return true;
}

/*
 * Equality lets the publisher use its index.  Where it takes different values for
 * equal, as 1.0 and 1.00 or under some collations, their text is compared too.
 * format() runs no cast that a domain's owner may have defined.
 */
char *
syncpool_key_condition(const SyncpoolKey *key, List *keys)
{
	StringInfoData columns;
	StringInfoData values;
	StringInfoData arrays;
	StringInfoData aliases;

	initStringInfo(&columns);
	initStringInfo(&values);
	initStringInfo(&arrays);
	initStringInfo(&aliases);
	for (int i = 0; i < key->ncolumns; i++)
	{
		Oid type = key->columns[i].type;
		const char *name = syncpool_quote_name(key->columns[i].name);
		const char *comma = i > 0 ? ", " : "";
		List *texts = NIL;
		ListCell *cell;

		foreach(cell, keys)
			texts = lappend(texts, makeString(((char **) lfirst(cell))[i]));
		appendStringInfo(&arrays, "%s%s::%s[]", comma, syncpool_quote_array(texts),
						 format_type_with_typemod(type, -1));
		appendStringInfo(&aliases, "%sk%d", comma, i);
		appendStringInfo(&columns, "%s%s", comma, name);
		appendStringInfo(&values, "%sk%d", comma, i);
		if (type == NUMERICOID || type == BPCHAROID || is_string(type))
		{
			appendStringInfo(&columns, ", format('%%s', %s) COLLATE \"C\"", name);
			appendStringInfo(&values, ", format('%%s', k%d)", i);
		}
	}
	return psprintf("(%s) IN (SELECT %s FROM unnest(%s) k(%s))", columns.data, values.data,
					arrays.data, aliases.data);
}
