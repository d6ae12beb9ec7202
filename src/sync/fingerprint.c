/*
 * fingerprint.c
 *	  All that the exactness of a table's copy depends on, and its comparison.
 *
 * A copy and the stream add up to the source only while nothing changes the
 * source, or the way it is published, without the stream's saying so.  We do not
 * try to foresee such changes.  We record the definitions under the copy's
 * snapshot, and take any later difference to be harmful but for these:
 *
 * - names, which are not recorded: catch-up goes by OID;
 * - a column that is dropped or renamed, or altered without a rewrite;
 * - a column that is added, if the older rows have the same value on both sides;
 * - a partition that is created in its place, or attached while it is empty;
 * - a new file from VACUUM FULL, CLUSTER or SET TABLESPACE, for a table whose
 *   TOAST table proves that no ALTER TABLE has rewritten it;
 * - a new file that a TRUNCATE in the stream explains;
 * - here, a new column or partition, and new files that have lost no rows.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/pg_attribute.h"
#include "catalog/pg_class.h"
#include "catalog/pg_inherits.h"
#include "mb/pg_wchar.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "base/stop_point.h"
#include "sync/fingerprint.h"
#include "target/table.h"

/* The fields of an entry in the lists of columns and of members. */
enum
{
	COLUMN_NUMBER,
	COLUMN_NAME,
	COLUMN_XMIN,
	COLUMN_TYPE,
	COLUMN_GENERATED,
	COLUMN_OLD_VALUE,
	MAX_FIELDS
};

enum
{
	MEMBER_OID,
	MEMBER_FILE,
	MEMBER_JOINED,
	MEMBER_TOAST,
	MEMBER_PERSISTENCE
};

/* A field that the text lacks is empty. */
typedef struct Entry
{
	const char *field[MAX_FIELDS];
} Entry;

/* Cuts off and returns the text up to the separator.  *rest is NULL after the last piece. */
static char *
next_piece(char **rest, char separator)
{
	char *piece = *rest;

	if (piece == NULL)
		return "";
	if ((*rest = strchr(piece, separator)) != NULL)
		*(*rest)++ = '\0';
	return piece;
}

static List *
parse_entries(const char *text)
{
	List *entries = NIL;

	for (char *rest = *text ? pstrdup(text) : NULL; rest;)
	{
		char *fields = next_piece(&rest, ' ');
		Entry *entry = palloc(sizeof(Entry));

		for (int i = 0; i < MAX_FIELDS; i++)
			entry->field[i] = next_piece(&fields, ':');
		entries = lappend(entries, entry);
	}
	return entries;
}

static bool
agree(const Entry *a, const Entry *b, int field)
{
	return strcmp(a->field[field], b->field[field]) == 0;
}

/* The entry that agrees with the model in this field, or NULL. */
static const Entry *
find_entry(List *entries, const Entry *model, int field)
{
	ListCell *cell;

	foreach(cell, entries)
	{
		if (agree(lfirst(cell), model, field))
			return lfirst(cell);
	}
	return NULL;
}

/* Likewise by OID in a list in that order.  Models must come in that order too. */
static const Entry *
find_member(List *members, int *next, const Entry *model)
{
	Oid oid = atooid(model->field[MEMBER_OID]);

	for (; *next < list_length(members); ++*next)
	{
		const Entry *member = list_nth(members, *next);

		if (atooid(member->field[MEMBER_OID]) >= oid)
			return agree(member, model, MEMBER_OID) ? member : NULL;
	}
	return NULL;
}

static char *
to_hex(const char *text)
{
	size_t length = strlen(text);
	char *hex = palloc0(2 * length + 1);

	(void) hex_encode(text, length, hex);
	return hex;
}

static const char *
name_of(const Entry *column)
{
	const char *hex = column->field[COLUMN_NAME];
	char *name = palloc0(strlen(hex) / 2 + 1);

	(void) hex_decode(hex, strlen(hex), name);
	return pg_verifymbstr(name, (int) strlen(name), true) ? name : hex;
}

/* What rows that predate a local column hold in it, as the publisher would put it. */
static const char *
old_value(HeapTuple tuple)
{
	Form_pg_attribute column = (Form_pg_attribute) GETSTRUCT(tuple);
	bool isnull;
	Datum array = SysCacheGetAttr(ATTNUM, tuple, Anum_pg_attribute_attmissingval, &isnull);

	if (column->atthasmissing && !isnull)
		return to_hex(OidOutputFunctionCall(F_ANYARRAY_OUT, array));
	return column->atthasdef || column->attidentity ? "?" : "";
}

/* In the publisher's format, but only with the fields that are compared.  Takes no lock. */
static char *
target_columns(Oid relid, bool with_values)
{
	StringInfoData text;
	HeapTuple tuple;

	initStringInfo(&text);
	for (AttrNumber number = 1;
		 (tuple = SearchSysCache2(ATTNUM, ObjectIdGetDatum(relid), Int16GetDatum(number)));
		 number++)
	{
		Form_pg_attribute column = (Form_pg_attribute) GETSTRUCT(tuple);

		if (!column->attisdropped)
			appendStringInfo(&text, "%s%d:%s", text.len > 0 ? " " : "", number,
							 to_hex(NameStr(column->attname)));
		if (!column->attisdropped && with_values)
			appendStringInfo(&text, "::::%s", old_value(tuple));
		ReleaseSysCache(tuple);
	}
	return text.data;
}

/* The xmin of a partition's row in pg_inherits. */
static TransactionId
joined_at(Oid relid)
{
	Relation catalog = table_open(InheritsRelationId, AccessShareLock);
	TransactionId xid = InvalidTransactionId;
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple tuple;

	ScanKeyInit(&key, Anum_pg_inherits_inhrelid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(relid));
	scan = systable_beginscan(catalog, InheritsRelidSeqnoIndexId, true, NULL, 1, &key);
	if ((tuple = systable_getnext(scan)) != NULL)
		xid = HeapTupleHeaderGetRawXmin(tuple->t_data);
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return xid;
}

static char *
target_leaves(Oid relid)
{
	List *tree = syncpool_table_tree(relid, NoLock);
	StringInfoData text;
	ListCell *cell;

	initStringInfo(&text);
	list_sort(tree, list_oid_cmp);
	foreach(cell, tree)
	{
		Oid member = lfirst_oid(cell);

		appendStringInfo(&text, "%s%u:%u:%u", text.len > 0 ? " " : "", member,
						 GetSysCacheOid1(RELOID, Anum_pg_class_relfilenode,
										 ObjectIdGetDatum(member)),
						 member == relid ? InvalidTransactionId : joined_at(member));
	}
	return text.data;
}

char *
syncpool_fingerprint_publisher(int64 system_id, int32 timeline)
{
	return psprintf("%llx:%d", (unsigned long long) system_id, timeline);
}

SyncpoolFingerprint *
syncpool_fingerprint_take(const SyncpoolReading *reading)
{
	const SyncpoolDefinition *source = &reading->source;
	SyncpoolFingerprint *fingerprint = palloc(sizeof(SyncpoolFingerprint));

	*fingerprint = (SyncpoolFingerprint){
		.publisher = reading->publisher,
		.identity = source->identity ? source->identity : "",
		.publications = source->publications,
		.columns = source->columns,
		.members = source->members,
		.target_columns = "",
		.target_leaves = "",
		.events = "",
	};
	return fingerprint;
}

void
syncpool_fingerprint_add_target(SyncpoolFingerprint *fingerprint, Oid relid)
{
	fingerprint->target_columns = target_columns(relid, false);
	fingerprint->target_leaves = target_leaves(relid);
}

/* Does one of the former members differ in this field, or, if asked, has one gone? */
static bool
any_member_differs(const char *former, const char *present, int field, bool or_gone)
{
	List *members;
	int next = 0;
	ListCell *cell;

	if (strcmp(former, present) == 0)
		return false;

	members = parse_entries(present);
	foreach(cell, parse_entries(former))
	{
		const Entry *member = find_member(members, &next, lfirst(cell));

		if (member ? !agree(member, lfirst(cell), field) : or_gone)
			return true;
	}
	return false;
}

bool
syncpool_fingerprint_has_files(const SyncpoolFingerprint *fingerprint, Oid relid)
{
	return !any_member_differs(fingerprint->target_leaves, target_leaves(relid), MEMBER_FILE, true);
}

/*
 * Why a column no longer holds here what it holds on the publisher, or NULL.
 * *altered is set if one of the copied columns has a new row in pg_attribute.
 */
static const char *
compare_columns(const SyncpoolFingerprint *then, const SyncpoolReading *now, bool *altered)
{
	List *old;
	List *old_targets;
	List *targets;
	ListCell *cell;

	if (strcmp(then->columns, now->source.columns) == 0 &&
		(*then->target_columns == '\0' ||
		 strcmp(then->target_columns, target_columns(now->relid, false)) == 0))
		return NULL;

	old = parse_entries(then->columns);
	old_targets = parse_entries(then->target_columns);
	targets = parse_entries(target_columns(now->relid, true));
	foreach(cell, parse_entries(now->source.columns))
	{
		const Entry *column = lfirst(cell);
		const Entry *before = find_entry(old, column, COLUMN_NUMBER);
		const Entry *namesake = find_entry(old, column, COLUMN_NAME);
		const Entry *target = find_entry(targets, column, COLUMN_NAME);

		*altered |= before && !agree(before, column, COLUMN_XMIN);
		if (namesake && namesake != before)
			return psprintf("its column \"%s\" was replaced on the publisher", name_of(column));
		if (target == NULL)
			continue;

		if (before && !agree(before, column, COLUMN_GENERATED))
			return psprintf("its column \"%s\" is no longer generated on the publisher",
							name_of(column));
		if (before && old_targets != NIL && !find_entry(old_targets, target, COLUMN_NUMBER) &&
			(*column->field[COLUMN_GENERATED] == '\0' ||
			 find_entry(old_targets, target, COLUMN_NAME)))
			return psprintf("its column \"%s\" was created here after the copy", name_of(column));
		if (!before && (!agree(column, target, COLUMN_OLD_VALUE) ||
						strcmp(column->field[COLUMN_OLD_VALUE], "?") == 0))
			return psprintf("its column \"%s\" was added with a default", name_of(column));
	}
	return NULL;
}

/*
 * Compares the source's partitions and files.  ALTER TABLE gives a table that it
 * rewrites a new TOAST table, and other commands keep the old one.  That does not
 * tell VACUUM FULL of a partition from its TRUNCATE, which is not streamed.
 */
static SyncpoolLikeness
compare_members(SyncpoolFingerprint *then, const SyncpoolReading *now, bool columns_altered,
				const char **reason)
{
	SyncpoolLikeness likeness = SYNCPOOL_HARMLESS;
	bool truncated = strchr(then->events, 't') != NULL;
	List *old = parse_entries(then->members);
	List *members = parse_entries(now->source.members);
	int next = 0;
	ListCell *cell;

	foreach(cell, old)
	{
		const Entry *before = lfirst(cell);
		const Entry *member = find_member(members, &next, before);
		bool has_toast = strcmp(before->field[MEMBER_TOAST], "0") != 0;

		*reason = "one of its partitions was detached or dropped on the publisher";
		if (member == NULL || !agree(member, before, MEMBER_JOINED))
			return SYNCPOOL_HARMFUL;
		if (agree(member, before, MEMBER_FILE))
			continue;

		*reason = "it was rewritten or truncated on the publisher";
		if (!agree(member, before, MEMBER_TOAST) || !agree(member, before, MEMBER_PERSISTENCE) ||
			(columns_altered && !has_toast))
			return SYNCPOOL_HARMFUL;
		if (!truncated && !(has_toast && *then->identity == RELKIND_RELATION))
			likeness = SYNCPOOL_UNEXPLAINED;
	}

	if (now->source.gained_rows)
	{
		*reason = "a partition that holds rows was attached on the publisher";
		return SYNCPOOL_HARMFUL;
	}
	*reason = "it was rewritten or truncated on the publisher";
	if (likeness == SYNCPOOL_HARMLESS && list_length(members) > list_length(old))
		then->members = pstrdup(now->source.members);
	return likeness;
}

/* Why the source is another table, or published in another way, or NULL. */
static const char *
compare_source(const SyncpoolFingerprint *then, const SyncpoolReading *now)
{
	const SyncpoolDefinition *source = &now->source;

	if (strcmp(then->publisher, now->publisher) != 0)
		return "the publisher's system identifier or timeline has changed";
	if (source->identity == NULL)
		return "it was dropped on the publisher";
	if (OidIsValid(source->namesake) && source->namesake != source->oid)
		return "its name has passed to another table on the publisher";
	if (strcmp(then->publications, source->publications) != 0)
		return "the way it is published has changed";
	if (strcmp(then->identity, source->identity) != 0)
		return "its replica identity was changed on the publisher";
	return NULL;
}

/* Compares the local partitions and files.  Only a count tells TRUNCATE from a rewrite. */
static SyncpoolLikeness
compare_target(SyncpoolFingerprint *then, const SyncpoolReading *now, const char **reason)
{
	const char *leaves = target_leaves(now->relid);

	*reason = "one of its partitions was detached here and attached again";
	if (any_member_differs(then->target_leaves, leaves, MEMBER_JOINED, false))
		return SYNCPOOL_HARMFUL;

	if (strchr(then->events, 't') ||
		!any_member_differs(then->counted_leaves ? then->counted_leaves : then->target_leaves,
							leaves, MEMBER_FILE, true))
		return SYNCPOOL_HARMLESS;
	if (!now->caught_up)
		return SYNCPOOL_UNEXPLAINED;

	*reason = "it was truncated here, or has lost a partition";
	if (syncpool_tree_count(syncpool_table_tree(now->relid, AccessShareLock)) < now->rows_held)
		return SYNCPOOL_HARMFUL;
	then->counted_leaves = leaves;
	return SYNCPOOL_HARMLESS;
}

SyncpoolLikeness
syncpool_fingerprint_compare(SyncpoolFingerprint *fingerprint, const SyncpoolReading *now,
							 const char **reason)
{
	SyncpoolLikeness likeness = SYNCPOOL_HARMLESS;
	bool columns_altered = false;

	if (!SYNCPOOL_GUARD("fingerprint"))
		return SYNCPOOL_HARMLESS;

	if ((*reason = compare_source(fingerprint, now)) != NULL ||
		(*reason = compare_columns(fingerprint, now, &columns_altered)) != NULL)
		return SYNCPOOL_HARMFUL;

	if (strcmp(fingerprint->members, now->source.members) != 0)
		likeness = compare_members(fingerprint, now, columns_altered, reason);
	if (likeness != SYNCPOOL_HARMLESS)
		return now->caught_up ? SYNCPOOL_HARMFUL : likeness;

	return *fingerprint->target_leaves ? compare_target(fingerprint, now, reason) :
										 SYNCPOOL_HARMLESS;
}

char *
syncpool_fingerprint_out(const SyncpoolFingerprint *f)
{
	return psprintf("%s\n%s\n%s\n%s\n%s\n%s\n%s\n%s", f->publisher, f->identity, f->publications,
					f->columns, f->members, f->target_columns, f->target_leaves, f->events);
}

SyncpoolFingerprint *
syncpool_fingerprint_in(const char *text)
{
	SyncpoolFingerprint *f = palloc0(sizeof(SyncpoolFingerprint));
	const char **lines[] = {&f->publisher, &f->identity,	   &f->publications,  &f->columns,
							&f->members,   &f->target_columns, &f->target_leaves, &f->events};
	char *rest = pstrdup(text);

	for (size_t i = 0; i < lengthof(lines); i++)
		*lines[i] = next_piece(&rest, '\n');
	return f;
}
