/*
 * columns.c
 *	  The findings of syncpool.check() about a table's columns and their types.
 */
#include "postgres.h"

#include <float.h>

#include "access/transam.h"
#include "catalog/pg_type.h"
#include "parser/parse_coerce.h"
#include "utils/builtins.h"
#include "utils/datetime.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"
#include "utils/timestamp.h"

#include "check/check.h"

#define UNLIMITED PG_INT32_MAX

/* The digits that a type keeps on either side of the decimal point. */
typedef struct Digits
{
	int before;
	int after;
} Digits;

/* With wide, what its largest values need; without, what all values of that length fit in. */
static bool
exact_digits(SyncpoolBaseType base, bool wide, Digits *digits)
{
	int32 modifier = base.typmod - (int32) VARHDRSZ;

	switch (base.type)
	{
		case INT2OID:
			*digits = (Digits){4 + wide, 0};
			return true;
		case INT4OID:
			*digits = (Digits){9 + wide, 0};
			return true;
		case INT8OID:
			*digits = (Digits){18 + wide, 0};
			return true;
		case NUMERICOID:
			*digits = (Digits){UNLIMITED, UNLIMITED};
			if (base.typmod >= (int32) VARHDRSZ)
			{
				/* The precision, and a signed scale of 11 bits. */
				digits->after = (modifier & 0x3FF) - (modifier & 0x400);
				digits->before = (modifier >> 16) - digits->after;
			}
			return true;
		default:
			return false;
	}
}

static bool
is_float(Oid type)
{
	return type == FLOAT4OID || type == FLOAT8OID;
}

static bool
is_string(Oid type)
{
	return type == TEXTOID || type == VARCHAROID || type == BPCHAROID || type == NAMEOID;
}

static int
string_length(SyncpoolBaseType base)
{
	if (base.type == NAMEOID)
		return NAMEDATALEN - 1;
	return base.typmod < (int32) VARHDRSZ ? UNLIMITED : base.typmod - (int) VARHDRSZ;
}

static int
fraction_digits(SyncpoolBaseType base)
{
	int digits = base.type == INTERVALOID ? INTERVAL_PRECISION(base.typmod) : base.typmod;

	return base.typmod < 0 ? MAX_TIMESTAMP_PRECISION : Min(digits, MAX_TIMESTAMP_PRECISION);
}

/* An interval keeps every field down to the smallest that its modifier names. */
static int
interval_fields(int32 typmod)
{
	static const int fields[] = {SECOND, MINUTE, HOUR, DAY, MONTH, YEAR};
	int dropped = 0;

	while (typmod >= 0 && dropped < (int) lengthof(fields) &&
		   !(INTERVAL_RANGE(typmod) & INTERVAL_MASK(fields[dropped])))
		dropped++;
	return (int) lengthof(fields) - dropped;
}

/* As loss(), for two numeric types. */
static const char *
number_loss(SyncpoolBaseType theirs, SyncpoolBaseType ours)
{
	Digits needed = {UNLIMITED, UNLIMITED};
	Digits room;

	(void) exact_digits(theirs, true, &needed);
	if (is_float(ours.type) && is_float(theirs.type))
		return ours.type == FLOAT4OID && theirs.type == FLOAT8OID ? "round" : NULL;
	if (is_float(ours.type))
		return (int64) needed.before + needed.after > (ours.type == FLOAT4OID ? FLT_DIG : DBL_DIG) ?
				   "round" :
				   NULL;

	(void) exact_digits(ours, false, &room);
	if (room.after < needed.after)
		return ours.type == NUMERICOID ? "round" : "refuse";
	return room.before < needed.before ? "refuse" : NULL;
}

/* For the same type with another modifier. */
static const char *
modifier_loss(SyncpoolBaseType theirs, SyncpoolBaseType ours)
{
	switch (ours.type)
	{
		case INTERVALOID:
			if (interval_fields(ours.typmod) < interval_fields(theirs.typmod))
				return "cut";
			return fraction_digits(ours) < fraction_digits(theirs) ? "round" : NULL;
		case TIMEOID:
		case TIMETZOID:
		case TIMESTAMPOID:
		case TIMESTAMPTZOID:
			return fraction_digits(ours) < fraction_digits(theirs) ? "round" : NULL;
		case VARBITOID:
			return ours.typmod >= 0 && (theirs.typmod < 0 || ours.typmod < theirs.typmod) ?
					   "refuse" :
					   NULL;
		default:
			return ours.typmod >= 0 ? "refuse" : NULL;
	}
}

/* What the local type may do to a value of the publisher's that it reads as text, or NULL. */
static const char *
loss(SyncpoolBaseType theirs, SyncpoolBaseType ours)
{
	Digits digits;

	/* Text takes anything. */
	if (is_string(ours.type) && string_length(ours) == UNLIMITED &&
		(!ours.is_array || theirs.is_array))
		return NULL;
	if (ours.is_array != theirs.is_array)
		return "refuse";
	if (ours.type == theirs.type && ours.typmod == theirs.typmod)
		return NULL;

	if (is_string(ours.type) && is_string(theirs.type))
	{
		if (string_length(ours) < string_length(theirs) || ours.type == NAMEOID)
			return ours.type == NAMEOID ? "cut" : "cut or refuse";
		return ours.type == BPCHAROID && theirs.type != BPCHAROID ? "pad" : NULL;
	}
	if ((is_float(ours.type) || exact_digits(ours, false, &digits)) &&
		(is_float(theirs.type) || exact_digits(theirs, true, &digits)))
		return number_loss(theirs, ours);
	if (ours.type == theirs.type)
		return modifier_loss(theirs, ours);

	if ((theirs.type == DATEOID && ours.type == TIMESTAMPOID) ||
		(theirs.type == JSONBOID && ours.type == JSONOID) ||
		(theirs.type == CIDROID && ours.type == INETOID))
		return NULL;
	return "change or refuse";
}

static bool
is_built_in(Oid type)
{
	return type < FirstGenbkiObjectId && SearchSysCacheExists1(TYPEOID, ObjectIdGetDatum(type));
}

/* Reports a column whose local type may change the publisher's values, or cannot read them. */
static void
check_type(const SyncpoolSyncCheck *sync, Form_pg_attribute column,
		   const SyncpoolColumnFacts *remote)
{
	SyncpoolBaseType theirs = syncpool_facts_base_type(sync->facts, true, remote->type,
													   remote->typmod);
	SyncpoolBaseType ours = syncpool_facts_base_type(sync->facts, false, column->atttypid,
													 column->atttypmod);
	bool unreadable = false;
	const char *effect = NULL;

	/* Other types have OIDs of each server's own, and syncpool.compare_schema() compares them. */
	if (is_built_in(theirs.type))
	{
		unreadable = sync->check->sub->binary &&
					 (ours.is_array != theirs.is_array ||
					  (ours.is_array ? ours.type != theirs.type :
									   !IsBinaryCoercible(theirs.type, ours.type)));
		effect = loss(theirs, ours);
	}
	else if (is_built_in(ours.type) || (ours.typmod >= 0 && ours.typmod != theirs.typmod))
	{
		theirs.type = InvalidOid;
		effect = loss(theirs, ours);
	}
	if (!effect && !unreadable)
		return;

	syncpool_check_report(
		sync->check, unreadable ? SYNCPOOL_ERROR : SYNCPOOL_WARNING, "type", column->attrelid,
		psprintf("column \"%s\" is of type %s on the publisher and %s on the subscriber, which %s",
				 NameStr(column->attname), remote->type_name,
				 format_type_with_typemod(column->atttypid, column->atttypmod),
				 unreadable ? "has another binary format" : psprintf("may %s values", effect)),
		unreadable ? "Change the column's type, or set binary = false." :
					 "Change the column's type, unless every value fits both.");
}

static bool
has_default(Form_pg_attribute column)
{
	return column->atthasdef || column->attidentity || get_typdefault(column->atttypid) != NULL;
}

void
syncpool_check_columns(const SyncpoolSyncCheck *sync, const SyncpoolCheckedTable *table,
					   Relation rel)
{
	SyncpoolCheck *check = sync->check;
	const SyncpoolSource *source = &table->source;
	TupleDesc desc = RelationGetDescr(rel);
	bool has_trigger = rel->trigdesc && rel->trigdesc->trig_insert_before_row;
	Bitmapset *matched = NULL;

	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(desc, i);
		const char *name = NameStr(column->attname);
		int position = syncpool_source_column(source, name);
		const SyncpoolColumnFacts *remote = syncpool_facts_of_column(sync->facts, source->oid,
																	 name);

		if (column->attisdropped)
			continue;

		if (position >= 0)
			matched = bms_add_member(matched, position);

		if (position >= 0 && column->attgenerated)
			syncpool_check_report(check, SYNCPOOL_ERROR, "column", table->relid,
								  psprintf("published column \"%s\" is generated on the subscriber",
										   name),
								  "Make it an ordinary column, or leave it out of the "
								  "publication.");
		else if (position >= 0 && remote)
			check_type(sync, column, remote);
		else if (position < 0 && column->attnotnull && !has_default(column))
			syncpool_check_report(
				check, has_trigger ? SYNCPOOL_WARNING : SYNCPOOL_ERROR, "column", table->relid,
				psprintf("column \"%s\" is NOT NULL on the subscriber, but is not "
						 "published and has no default",
						 name),
				"Give it a default, or drop the constraint.");
	}

	for (int i = 0; i < source->natts; i++)
	{
		if (!bms_is_member(i, matched))
			syncpool_check_report(check, SYNCPOOL_ERROR, "column", table->relid,
								  psprintf("published column \"%s\" is missing on the subscriber",
										   source->attnames[i]),
								  "Add the column, or leave it out of the publication.");
	}
}
