/*
 * detail.c
 *	  Names some of the rows in which a table differs, and the columns to blame.
 */
#include "postgres.h"

#include <limits.h>

#include "access/transam.h"
#include "mb/pg_wchar.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "compat.h"
#include "verify/differences.h"

#define ROWS_NAMED 5
#define COLUMNS_NAMED 5
#define LABEL_COLUMNS 8
#define LABEL_LENGTH 64

/* How far to look, in a table that should have no other rows and in one that may. */
#define MAX_BUCKETS 16
#define MAX_DIFFERENCES 1000
#define MAX_ROWS_AMONG_OTHERS 100000
#define SPARE_BYTES (8 * 1024 * 1024)

typedef enum Blame
{
	BLAME_NONE,
	BLAME_POSSIBLE,
	BLAME_DIFFERS,
	BLAME_LOSES
} Blame;

typedef struct Findings
{
	const SyncpoolLayout *layout;
	bool may_have_more;
	MemoryContext context;
	List *labels;
	Blame *blames; /* by column */
} Findings;

/* False if the local column is known to round, cut or reject this value, of this hash. */
static bool
is_kept(SyncpoolCodec *codec, SyncpoolSourceField field, uint64 hash)
{
	const SyncpoolColumn *column = codec->column;
	Datum value;

	if (field.data == NULL || column->base >= FirstGenbkiObjectId ||
		(column->base == column->source_base && column->typmod == column->source_typmod))
		return true;
	return syncpool_field_try_convert(codec, field, &value) &&
		   syncpool_hash_value(codec, value, false) == hash;
}

/* Can the two servers hold different values for the column although replication works? */
static bool
may_diverge(const SyncpoolColumn *column)
{
	return column->generated || syncpool_type_is_xml(column->source_base) ||
		   (column->base >= FirstGenbkiObjectId && !type_is_enum(column->base));
}

/* Notes the columns that explain why the publisher's row differs from ours, which may be NULL. */
static void
blame_columns(Findings *findings, const SyncpoolRow *theirs, const SyncpoolRow *ours,
			  SyncpoolCodec *codecs)
{
	for (int i = 0; i < findings->layout->ncolumns; i++)
	{
		const SyncpoolColumn *column = codecs[i].column;
		Blame blame = BLAME_NONE;

		if (ours && ours->hashes[i] == theirs->hashes[i])
			continue;
		if (!is_kept(&codecs[i], theirs->fields[i], theirs->hashes[i]))
			blame = BLAME_LOSES;
		else if (may_diverge(column) && (ours || column->in_key))
			blame = ours ? BLAME_DIFFERS : BLAME_POSSIBLE;
		findings->blames[i] = Max(findings->blames[i], blame);
	}
}

/* The start of a value that is not null.  All of a huge one may be too long to print. */
static char *
beginning_of(SyncpoolCodec *codec, const SyncpoolRow *row, int i)
{
	SyncpoolSourceField field;

	if (row->fields == NULL && codec->column->base == BYTEAOID)
		return syncpool_type_print(&codec->local,
								   PointerGetDatum(
									   DatumGetByteaPSlice(row->values[i], 0, LABEL_LENGTH)));
	if (row->fields == NULL)
		return syncpool_type_print(&codec->local, row->values[i]);

	field = row->fields[i];
	if (codec->column->source_base == BYTEAOID)
		field.length = Min(field.length, LABEL_LENGTH);
	return syncpool_field_text(codec, field);
}

/* A row is known by its key or, if it has none, by its first columns. */
static char *
label_of(const SyncpoolLayout *layout, const SyncpoolRow *row, SyncpoolCodec *codecs)
{
	StringInfoData label;
	int count = 0;

	initStringInfo(&label);
	for (int i = 0; i < layout->ncolumns && count < LABEL_COLUMNS; i++)
	{
		if (!layout->columns[i].in_key)
			continue;
		if (count++ > 0)
			appendStringInfoString(&label, ", ");
		if (row->fields ? row->fields[i].data != NULL : !row->nulls[i])
			appendStringInfoString(&label, beginning_of(&codecs[i], row, i));
	}
	label.data[pg_mbcharcliplen(label.data, label.len, LABEL_LENGTH)] = '\0';
	return label.data;
}

/* The visitor: notes the label of a differing row, and the columns to blame. */
static bool
note_difference(const SyncpoolRow *theirs, const SyncpoolRow *ours, SyncpoolCodec *codecs,
				void *arg)
{
	Findings *findings = arg;
	MemoryContext caller;
	char *label;

	if (theirs == NULL && findings->may_have_more)
		return true;
	if (theirs)
		blame_columns(findings, theirs, ours, codecs);

	label = label_of(findings->layout, theirs ? theirs : ours, codecs);
	caller = MemoryContextSwitchTo(findings->context);
	findings->labels = lappend(findings->labels, pstrdup(label));
	MemoryContextSwitchTo(caller);
	return list_length(findings->labels) < MAX_DIFFERENCES;
}

/* Shorter labels first, which puts numbers in their order. */
static int
compare_labels(const ListCell *a, const ListCell *b)
{
	const char *left = lfirst(a);
	const char *right = lfirst(b);
	int longer = (int) strlen(left) - (int) strlen(right);

	return longer != 0 ? longer : strcmp(left, right);
}

/* Appends the first few distinct labels as "(columns)=(values)".  Sorts the list. */
static void
append_labels(StringInfo detail, const SyncpoolLayout *layout, List *labels)
{
	const char *previous = NULL;
	int count = 0;
	StringInfoData names;

	initStringInfo(&names);
	for (int i = 0; i < layout->ncolumns && count < LABEL_COLUMNS; i++)
	{
		if (layout->columns[i].in_key)
			appendStringInfo(&names, "%s%s", count++ > 0 ? ", " : "",
							 quote_identifier(NameStr(layout->columns[i].name)));
	}

	count = 0;
	list_sort(labels, compare_labels);
	foreach_ptr(const char, label, labels)
	{
		if (previous && strcmp(label, previous) == 0)
			continue;
		if (count++ == ROWS_NAMED)
			break;
		appendStringInfo(detail, "%s(%s)=(%s)", previous ? ", " : "", names.data, label);
		previous = label;
	}
}

/* Appends a clause on each of the first few columns to blame, the surest first. */
static void
append_blames(StringInfo detail, const Findings *findings)
{
	int count = 0;

	for (Blame blame = BLAME_LOSES; blame > BLAME_NONE; blame--)
	{
		for (int i = 0; i < findings->layout->ncolumns; i++)
		{
			const SyncpoolColumn *column = &findings->layout->columns[i];

			if (findings->blames[i] != blame || count++ >= COLUMNS_NAMED)
				continue;
			appendStringInfo(detail, "; %scolumn \"%s\" ", column->generated ? "generated " : "",
							 NameStr(column->name));
			if (blame == BLAME_LOSES)
				appendStringInfo(detail, "loses part of a value as %s",
								 format_type_with_typemod(column->base, column->typmod));
			else
				appendStringInfoString(detail,
									   blame == BLAME_DIFFERS ? "differs" : "may be what differs");
			if (syncpool_type_is_xml(column->source_base))
				appendStringInfoString(detail, " (replication can drop an XML declaration)");
		}
	}
}

/*
 * Improves the detail of a table that differs.  One that may rightly have rows
 * of its own becomes "different" here if it lacks one of the publisher's.
 */
void
syncpool_compared_name_rows(SyncpoolVerifier *verifier, SyncpoolCompared *table,
							const SyncpoolCut *cut, const SyncpoolDigest *digest)
{
	Findings findings = {.layout = table->layout,
						 .may_have_more = table->withheld || table->shared,
						 .context = CurrentMemoryContext,
						 .blames = palloc0(table->layout->ncolumns * sizeof(Blame))};
	SyncpoolSearch search = {.max_buckets = findings.may_have_more ? INT_MAX : MAX_BUCKETS,
							 .max_rows = findings.may_have_more ? MAX_ROWS_AMONG_OTHERS :
																  PG_INT64_MAX,
							 .spare_bytes = SPARE_BYTES,
							 .visit = note_difference,
							 .arg = &findings};
	SyncpoolPassStop why;
	StringInfoData detail;

	if (!syncpool_differences_find(verifier, table, cut, digest, &search, &why) ||
		findings.labels == NIL)
		return;

	initStringInfo(&detail);
	append_labels(&detail, table->layout, findings.labels);
	append_blames(&detail, &findings);
	syncpool_compared_conclude(table, SYNCPOOL_DIFFERENT, "rows that differ include %s",
							   detail.data);
}
