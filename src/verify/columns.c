/*
 * columns.c
 *	  Chooses the columns of a table to compare, and the form of each.
 *
 * They are the published ones, and any generated column of the publisher's that
 * the subscriber has too.  One that is computed from a column that is not
 * published is left alone, since it would give that column away.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/pg_index.h"
#include "catalog/pg_namespace.h"
#include "common/pg_prng.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/syscache.h"
#include "utils/typcache.h"

#include "compat.h"
#include "verify/table.h"

static bool
is_built_in(Oid type)
{
	return OidIsValid(type) && type < FirstGenbkiObjectId;
}

static Oid
element_of(Oid type)
{
	Oid element = get_element_type(type);

	return OidIsValid(element) ? element : type;
}

/* The cheapest form that is the same for the same value on any two servers. */
static SyncpoolForm
form_of(const SyncpoolVerifier *verifier, Oid type)
{
	Oid element = element_of(type);

	if (element != type)
	{
		SyncpoolForm form = form_of(verifier, element);

		return get_array_type(element) == type &&
					   (form == SYNCPOOL_FORM_INTEGER || form == SYNCPOOL_FORM_SENT ||
						element == BYTEAOID) ?
				   SYNCPOOL_FORM_ARRAY :
				   SYNCPOOL_FORM_PRINTED;
	}

	switch (type)
	{
		case INT2OID:
		case INT4OID:
		case INT8OID:
			return SYNCPOOL_FORM_INTEGER;
		case FLOAT4OID:
		case FLOAT8OID:
			return SYNCPOOL_FORM_FLOAT;
		case TEXTOID:
		case VARCHAROID:
		case BPCHAROID:
		case JSONOID:
		case BYTEAOID:
			return SYNCPOOL_FORM_STRING;
		case BOOLOID:
		case NUMERICOID:
		case MONEYOID:
		case DATEOID:
		case TIMEOID:
		case TIMETZOID:
		case TIMESTAMPOID:
		case TIMESTAMPTZOID:
		case UUIDOID:
		case INETOID:
		case CIDROID:
		case MACADDROID:
		case MACADDR8OID:
		case BITOID:
		case VARBITOID:
		case LSNOID:
			return SYNCPOOL_FORM_SENT;
		case INTERVALOID:
			/* 17 gave the extreme intervals a new meaning. */
			return syncpool_conn_has(verifier->conn, SYNCPOOL_INFINITE_INTERVALS) ==
						   SYNCPOOL_HAS_INFINITE_INTERVALS ?
					   SYNCPOOL_FORM_SENT :
					   SYNCPOOL_FORM_PRINTED;
		default:
			return SYNCPOOL_FORM_PRINTED;
	}
}

/* Does the type, or a part of it, pass the test? */
static bool
type_contains(Oid type, bool (*test)(Oid))
{
	bool found = test(type);

	check_stack_depth();
	if (found || is_built_in(element_of(type)))
		return found || test(element_of(type));
	if (element_of(type) != type)
		return type_contains(element_of(type), test);
	if (type_is_multirange(type))
		return type_contains(get_multirange_range(type), test);
	if (type_is_range(type))
		return type_contains(get_range_subtype(type), test);
	if (get_typtype(type) == TYPTYPE_COMPOSITE)
	{
		TupleDesc desc = lookup_rowtype_tupdesc_copy(type, -1);

		for (int i = 0; i < desc->natts && !found; i++)
			found = !TupleDescAttr(desc, i)->attisdropped &&
					type_contains(TupleDescAttr(desc, i)->atttypid, test);
	}
	return found;
}

static bool
is_domain(Oid type)
{
	return get_typtype(type) == TYPTYPE_DOMAIN;
}

/* These print their keys in the order of the bytes, as may an extension's type. */
static bool
may_sort_keys(Oid type)
{
	return type == JSONBOID || type == TSVECTOROID ||
		   (!is_built_in(type) && get_typtype(type) == TYPTYPE_BASE && element_of(type) == type);
}

/* Does the local type store every numeric of the publisher's with a scale of its own? */
static bool
drops_scale(const SyncpoolColumn *column)
{
	Oid to = element_of(column->base);

	return element_of(column->source_base) == NUMERICOID && column->source_typmod < 0 &&
		   (to == NUMERICOID ? column->typmod >= 0 :
							   to == FLOAT4OID || to == FLOAT8OID || to == MONEYOID);
}

/* Sets the form, the slack and whether to convert. */
static void
choose_form(const SyncpoolVerifier *verifier, SyncpoolColumn *column)
{
	Oid from = column->source_base;
	Oid to = column->base;
	bool to_text = to == TEXTOID || to == VARCHAROID;
	bool pads = element_of(to) == NUMERICOID || element_of(to) == BPCHAROID;

	column->form = SYNCPOOL_FORM_PRINTED;
	if (!verifier->same_encoding && (from == to || !is_built_in(from)) &&
		type_contains(to, may_sort_keys) && !type_contains(to, is_domain))
		column->slack = SYNCPOOL_SLACK_ORDER;
	else if (!is_built_in(from) || !is_built_in(to))
		return;
	else if (from == JSONOID && to == JSONBOID)
		column->slack = SYNCPOOL_SLACK_JSON;
	else if (drops_scale(column))
	{
		column->slack = SYNCPOOL_SLACK_SCALE;
		column->converted = from != to;
	}
	else if (to_text && !syncpool_type_follows_settings(from))
	{
		if (form_of(verifier, from) == SYNCPOOL_FORM_STRING)
			column->form = SYNCPOOL_FORM_STRING;
	}
	else
	{
		column->form = form_of(verifier, from);
		if (from == to)
			column->converted = pads && column->typmod >= 0 &&
								column->typmod != column->source_typmod;
		else
			column->converted = !syncpool_type_is_integer(from) || !syncpool_type_is_integer(to);
	}
}

static bool
may_read(Oid relid, AttrNumber attnum)
{
	if (object_aclcheck(NamespaceRelationId, get_rel_namespace(relid), GetUserId(), ACL_USAGE) !=
		ACLCHECK_OK)
		return false;
	return pg_class_aclcheck(relid, GetUserId(), ACL_SELECT) == ACLCHECK_OK ||
		   (attnum > 0 &&
			pg_attribute_aclcheck(relid, attnum, GetUserId(), ACL_SELECT) == ACLCHECK_OK);
}

/*
 * Appends a column to the table's layout.  Returns false, and gives the table its verdict,
 * if the local table lacks the column or the user may not read it.
 */
static bool
add_column(SyncpoolCompared *table, const SyncpoolVerifier *verifier, Relation rel,
		   const SyncpoolAttribute *theirs, bool in_key)
{
	SyncpoolColumn *column = &table->layout->columns[table->layout->ncolumns];
	AttrNumber attnum = get_attnum(table->relid, theirs->name);
	Form_pg_attribute ours;

	if (attnum <= 0)
	{
		syncpool_compared_conclude(table, SYNCPOOL_DIFFERENT,
								   "the subscriber's table has no column \"%s\"", theirs->name);
		return false;
	}
	if (!may_read(table->relid, attnum))
	{
		syncpool_compared_conclude(table, SYNCPOOL_UNDECIDED,
								   "you may not read column \"%s\" of the subscriber's table",
								   theirs->name);
		return false;
	}

	ours = TupleDescAttr(RelationGetDescr(rel), attnum - 1);
	column->name = ours->attname;
	column->type = ours->atttypid;
	column->typmod = ours->atttypmod;
	column->base = getBaseTypeAndTypmod(ours->atttypid, &column->typmod);
	column->source_typmod = theirs->typmod;
	column->source_base = is_built_in(theirs->base) && get_typisdefined(theirs->base) ?
							  theirs->base :
							  InvalidOid;
	column->seed = pg_prng_uint64(&pg_global_prng_state);
	column->in_key = in_key;
	column->generated = theirs->generated;
	choose_form(verifier, column);
	table->layout->ncolumns++;
	return true;
}

static bool
add_copied_column(SyncpoolCompared *table, const SyncpoolVerifier *verifier, Relation rel,
				  int position)
{
	SyncpoolAttribute plain = {table->source.attnames[position], table->source.atttypes[position],
							   -1};
	const SyncpoolAttribute *attribute = &plain;

	foreach_ptr(SyncpoolAttribute, described, table->attributes)
	{
		if (strcmp(described->name, plain.name) == 0)
			attribute = described;
	}
	return add_column(table, verifier, rel, attribute,
					  bms_is_member(position, table->source.attkeys));
}

/* Keeps the table from being called equal, because core's COPY does not show something. */
static void
note_needs_query(SyncpoolCompared *table, const char *what, const char *column)
{
	table->uncompared = MemoryContextStrdup(
		GetMemoryChunkContext(table),
		psprintf("%s \"%s\" can be read only by a query, which %s on the publisher: %s", what,
				 column, table->query_failure ? "failed" : "is not safe",
				 table->query_failure ? table->query_failure : table->source.unsafe_to_plan));
}

/* Adds a generated column that is not published, if it is to be compared. */
static bool
add_generated_column(SyncpoolCompared *table, const SyncpoolVerifier *verifier, Relation rel,
					 const SyncpoolAttribute *attribute)
{
	if (table->only_replicated || get_attnum(table->relid, attribute->name) <= 0)
		return true;
	foreach_ptr(char, input, attribute->inputs)
	{
		if (syncpool_source_column(&table->source, input) < 0)
			return true;
	}

	if (table->planned || syncpool_compared_core_plans(table))
		return add_column(table, verifier, rel, attribute, false);

	note_needs_query(table, "generated column", attribute->name);
	return true;
}

/* Takes the local key if all its columns are compared. */
static bool
use_local_key(SyncpoolLayout *layout, Relation rel)
{
	HeapTuple tuple = SearchSysCacheCopy1(INDEXRELID,
										  ObjectIdGetDatum(GetRelationIdentityOrPK(rel)));
	Form_pg_index index;
	int found = 0;

	if (!HeapTupleIsValid(tuple))
		return false;
	index = (Form_pg_index) GETSTRUCT(tuple);
	for (int i = 0; i < layout->ncolumns; i++)
	{
		SyncpoolColumn *column = &layout->columns[i];
		AttrNumber attnum = get_attnum(RelationGetRelid(rel), NameStr(column->name));

		for (int k = 0; k < index->indnkeyatts; k++)
			column->in_key |= index->indkey.values[k] == attnum;
		found += column->in_key;
	}
	return found == index->indnkeyatts;
}

/* Settles what depends on all the columns: the key, and who does the hashing. */
static void
finish_layout(SyncpoolCompared *table, const SyncpoolVerifier *verifier, Relation rel)
{
	SyncpoolLayout *layout = table->layout;

	layout->conventions = verifier->conventions;
	layout->keyed = table->source.attkeys != NULL || use_local_key(layout, rel);

	/* Core's COPY has one format for all columns. */
	layout->as_text = !table->planned && layout->ncolumns == 0;
	for (int i = 0; i < layout->ncolumns; i++)
		layout->as_text |= !table->planned && layout->columns[i].form == SYNCPOOL_FORM_PRINTED;

	for (int i = 0; i < layout->ncolumns; i++)
	{
		SyncpoolColumn *column = &layout->columns[i];
		Oid from = column->source_base;

		column->in_key |= !layout->keyed;
		if (layout->as_text)
			column->form = SYNCPOOL_FORM_PRINTED;
		if (layout->as_text && syncpool_type_is_xml(from) && !table->only_replicated)
			note_needs_query(table, "the XML declarations in column", NameStr(column->name));

		if (column->form == SYNCPOOL_FORM_PRINTED || from == TEXTOID || from == VARCHAROID)
			column->via_array = !verifier->same_encoding;
		else
			column->via_array = column->form != SYNCPOOL_FORM_INTEGER && from != UUIDOID;

		/* No other slack can be taken out in SQL. */
		table->fetched |= column->slack != SYNCPOOL_SLACK_NONE &&
						  (column->slack != SYNCPOOL_SLACK_SCALE || from != NUMERICOID ||
						   !syncpool_conn_has(verifier->conn, SYNCPOOL_TRIM_SCALE));
	}
}

/* Sets the table's layout, and may find that its rows must be fetched. */
bool
syncpool_compared_choose_columns(SyncpoolCompared *table, const SyncpoolVerifier *verifier)
{
	const SyncpoolSource *source = &table->source;
	Relation rel = try_table_open(table->relid, AccessShareLock);
	bool usable = true;

	if (rel == NULL)
	{
		syncpool_compared_conclude(table, SYNCPOOL_UNDECIDED, "the table was dropped");
		return false;
	}
	if (source->natts == 0 && !may_read(table->relid, InvalidAttrNumber))
	{
		syncpool_compared_conclude(table, SYNCPOOL_UNDECIDED,
								   "you may not read the subscriber's table");
		usable = false;
	}

	table->layout = palloc0(SYNCPOOL_LAYOUT_SIZE(source->natts + list_length(table->attributes)));
	table->uncompared = NULL;
	for (int i = 0; i < source->natts && usable; i++)
		usable = add_copied_column(table, verifier, rel, i);
	foreach_ptr(const SyncpoolAttribute, attribute, table->attributes)
	{
		if (usable && attribute->generated && syncpool_source_column(source, attribute->name) < 0)
			usable = add_generated_column(table, verifier, rel, attribute);
	}
	finish_layout(table, verifier, rel);

	table_close(rel, AccessShareLock);
	return usable;
}
