/*
 * fingerprint.c
 *	  All that the exactness of a table's copy depends on, and its comparison.
 *
 * A copy and the stream add up to the source only while nothing changes the
 * source, or the way it is published, without the stream's saying so.  We do not
 * try to foresee such changes.  We record the definitions under the copy's
 * snapshot, and take any later difference to be harmful but for these:
 *
 * - the name of a table without partitions, as catch-up goes by OID;
 * - a column that is altered without a rewrite, or renamed on both sides;
 * - a column that is dropped, unless rows are found by all their columns;
 * - a column that is added, if the older rows have the same value on both sides;
 * - a partition that is created in its place, or attached while it is empty;
 * - a new file from VACUUM FULL, CLUSTER or SET TABLESPACE, for a table whose
 *   TOAST table proves that no ALTER TABLE has rewritten it;
 * - a new file that a TRUNCATE in the stream explains;
 * - here, a new column or partition, and new files that have lost no rows.
 *
 * A change that is taken back can leave no trace in the definitions.  So catch-up
 * notes, as events, what the stream shows of them in between.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/pg_attribute.h"
#include "catalog/pg_class.h"
#include "catalog/pg_inherits.h"
#include "mb/pg_wchar.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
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
	MEMBER_PERSISTENCE,
	MEMBER_XMIN
};

/* And in the list of events. */
enum
{
	EVENT_KIND,
	EVENT_VALUE
};

#define TRUNCATED "t"	  /* last by the transaction with this xid */
#define NEW_COLUMN "c"	  /* a local column, by number, that the copy did not fill */
#define MISPLACED "m"	  /* a local column that stood in the place of another */
#define NEW_PARTITION "p" /* a partition of the source, by OID, that is not a member */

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

/* The values of the events of this kind. */
static List *
event_values(const SyncpoolFingerprint *fingerprint, const char *kind)
{
	List *values = NIL;
	ListCell *cell;

	foreach(cell, parse_entries(fingerprint->events))
	{
		const Entry *event = lfirst(cell);

		if (strcmp(event->field[EVENT_KIND], kind) == 0)
			values = lappend_oid(values, atooid(event->field[EVENT_VALUE]));
	}
	return values;
}

/* Returns false if the event is there already.  A TRUNCATE replaces the one before. */
static bool
add_event(SyncpoolFingerprint *fingerprint, const char *kind, uint32 value)
{
	char *events = psprintf("%s:%u", kind, value);
	ListCell *cell;

	if (list_member_oid(event_values(fingerprint, kind), value))
		return false;
	foreach(cell, parse_entries(fingerprint->events))
	{
		const Entry *event = lfirst(cell);

		if (strcmp(kind, TRUNCATED) != 0 || strcmp(event->field[EVENT_KIND], TRUNCATED) != 0)
			events = psprintf("%s %s:%s", events, event->field[EVENT_KIND],
							  event->field[EVENT_VALUE]);
	}
	fingerprint->events = MemoryContextStrdup(GetMemoryChunkContext(fingerprint), events);
	return true;
}

static bool
has_member(List *members, Oid oid)
{
	return find_entry(members, &(Entry){.field[MEMBER_OID] = psprintf("%u", oid)}, MEMBER_OID) !=
		   NULL;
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

/*
 * In the publisher's format, but only with the fields that are compared.  The last
 * is what it holds in rows that come without it, unless "missing" is given.
 */
static void
append_column(StringInfo text, Form_pg_attribute column, const char *missing)
{
	const char *by_default = column->atthasdef || column->attidentity ? "?" : "";

	if (!column->attisdropped)
		appendStringInfo(text, "%s%d:%s::::%s", text->len > 0 ? " " : "", column->attnum,
						 to_hex(NameStr(column->attname)), missing ? to_hex(missing) : by_default);
}

/* If asked, with the values of rows that predate a column.  Takes no lock. */
static char *
target_columns(Oid relid, bool with_missing)
{
	StringInfoData text;
	HeapTuple tuple;

	initStringInfo(&text);
	for (AttrNumber number = 1;
		 (tuple = SearchSysCache2(ATTNUM, ObjectIdGetDatum(relid), Int16GetDatum(number)));
		 number++)
	{
		Form_pg_attribute column = (Form_pg_attribute) GETSTRUCT(tuple);
		bool isnull;
		Datum array = SysCacheGetAttr(ATTNUM, tuple, Anum_pg_attribute_attmissingval, &isnull);

		append_column(&text, column,
					  with_missing && column->atthasmissing && !isnull ?
						  OidOutputFunctionCall(F_ANYARRAY_OUT, array) :
						  NULL);
		ReleaseSysCache(tuple);
	}
	return text.data;
}

/* The same without those values.  The relation cache has them at hand, if we can get a lock. */
static char *
present_columns(Oid relid)
{
	Relation rel = NULL;
	StringInfoData text;

	if (ConditionalLockRelationOid(relid, AccessShareLock) &&
		(rel = try_table_open(relid, NoLock)) == NULL)
		UnlockRelationOid(relid, AccessShareLock);
	if (rel == NULL)
		return target_columns(relid, false);

	initStringInfo(&text);
	for (int i = 0; i < RelationGetNumberOfAttributes(rel); i++)
		append_column(&text, TupleDescAttr(RelationGetDescr(rel), i), NULL);
	table_close(rel, AccessShareLock);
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
		.moves = source->moves,
		.target_columns = "",
		.target_leaves = "",
		.events = "",
	};
	return fingerprint;
}

void
syncpool_fingerprint_add_target(SyncpoolFingerprint *fingerprint, Oid relid)
{
	fingerprint->target_columns = present_columns(relid);
	fingerprint->target_leaves = target_leaves(relid);
}

/* A partition that was away has kept its rows, and so keeps its entry. */
void
syncpool_fingerprint_note_truncate(SyncpoolFingerprint *fingerprint, Oid relid, TransactionId xid)
{
	List *present = parse_entries(target_leaves(relid));
	StringInfoData text;
	int next = 0;
	ListCell *cell;

	initStringInfo(&text);
	foreach(cell, parse_entries(fingerprint->target_leaves))
	{
		const Entry *leaf = lfirst(cell);
		const Entry *emptied = find_member(present, &next, leaf);

		appendStringInfo(&text, "%s%s:%s:%s", text.len > 0 ? " " : "", leaf->field[MEMBER_OID],
						 (emptied ? emptied : leaf)->field[MEMBER_FILE],
						 leaf->field[MEMBER_JOINED]);
	}
	fingerprint->target_leaves = MemoryContextStrdup(GetMemoryChunkContext(fingerprint), text.data);
	fingerprint->counted_leaves = NULL;
	(void) add_event(fingerprint, TRUNCATED, xid);
}

bool
syncpool_fingerprint_note_partition(SyncpoolFingerprint *fingerprint, Oid partition)
{
	return !has_member(parse_entries(fingerprint->members), partition) &&
		   add_event(fingerprint, NEW_PARTITION, partition);
}

/* The number of the local column that had this source column's name at the copy, or 0. */
static AttrNumber
copied_into(List *old_targets, const Entry *column)
{
	const Entry *target = find_entry(old_targets, column, COLUMN_NAME);

	return target ? (AttrNumber) atooid(target->field[COLUMN_NUMBER]) : InvalidAttrNumber;
}

/*
 * The stream has no column numbers, but lists columns in their order.  So it must
 * name the local columns in the order in which the copy filled them, and then new ones.
 */
bool
syncpool_fingerprint_note_columns(SyncpoolFingerprint *fingerprint, Oid relid, int natts,
								  char **attnames)
{
	List *old_targets = parse_entries(fingerprint->target_columns);
	List *copied = NIL;
	bool noted = false;
	int next = 0;
	ListCell *cell;

	foreach(cell, parse_entries(fingerprint->columns))
		copied = lappend_int(copied, copied_into(old_targets, lfirst(cell)));

	for (int i = 0; i < natts && old_targets != NIL; i++)
	{
		AttrNumber number = get_attnum(relid, attnames[i]);

		while (next < list_length(copied) && list_nth_int(copied, next) != number)
			next++;
		if (next++ >= list_length(copied))
			noted |= add_event(fingerprint,
							   list_member_int(copied, number) ? MISPLACED : NEW_COLUMN, number);
	}
	return noted;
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
	bool is_full = *then->identity && then->identity[1] == REPLICA_IDENTITY_FULL;
	List *old;
	List *columns;
	List *old_targets;
	List *targets;
	ListCell *cell;

	if (strcmp(then->columns, now->source.columns) == 0 &&
		(*then->target_columns == '\0' ||
		 strcmp(then->target_columns, present_columns(now->relid)) == 0))
		return NULL;

	old = parse_entries(then->columns);
	old_targets = parse_entries(then->target_columns);
	targets = parse_entries(target_columns(now->relid, true));
	columns = parse_entries(now->source.columns);
	foreach(cell, columns)
	{
		const Entry *column = lfirst(cell);
		const Entry *before = find_entry(old, column, COLUMN_NUMBER);
		const Entry *namesake = find_entry(old, column, COLUMN_NAME);
		const Entry *target = find_entry(targets, column, COLUMN_NAME);
		const Entry *at_copy;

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
		if (before && copied_into(old_targets, before) != InvalidAttrNumber &&
			copied_into(old_targets, before) != atooid(target->field[COLUMN_NUMBER]))
			return psprintf("its column \"%s\" was renamed on one side only", name_of(column));

		/* A local column that is older than the copy got its default of that time. */
		at_copy = find_entry(old_targets, target, COLUMN_NUMBER);
		if (!before && (!agree(column, target, COLUMN_OLD_VALUE) ||
						(at_copy && !agree(column, at_copy, COLUMN_OLD_VALUE)) ||
						strcmp(column->field[COLUMN_OLD_VALUE], "?") == 0))
			return psprintf("its column \"%s\" was added with a default", name_of(column));
	}

	/* The stream's old rows lack such a column, and so no longer match ours. */
	foreach(cell, old)
	{
		if (is_full && !find_entry(columns, lfirst(cell), COLUMN_NUMBER))
			return psprintf("its column \"%s\" was dropped from its replica identity",
							name_of(lfirst(cell)));
	}
	return NULL;
}

/* Why the stream has shown something that the reading, which is younger, does not; or NULL. */
static const char *
compare_events(const SyncpoolFingerprint *then, const SyncpoolReading *now)
{
	List *written = event_values(then, NEW_COLUMN);
	List *partitions = event_values(then, NEW_PARTITION);
	List *members = partitions ? parse_entries(now->source.members) : NIL;
	ListCell *cell;

	foreach(cell, partitions)
	{
		if (!has_member(members, lfirst_oid(cell)))
			return "one of its partitions was detached or dropped on the publisher";
	}

	if (written != NIL)
	{
		List *old = parse_entries(then->columns);
		List *targets = parse_entries(target_columns(now->relid, false));

		foreach(cell, parse_entries(now->source.columns))
		{
			if (!find_entry(old, lfirst(cell), COLUMN_NUMBER))
				written = list_delete_oid(written, copied_into(targets, lfirst(cell)));
		}
	}
	if (written != NIL || event_values(then, MISPLACED) != NIL)
		return "changes have come for its columns under other names";
	return NULL;
}

/* Is the member's file from the last TRUNCATE that catch-up has applied? */
static bool
is_truncated(List *truncates, const Entry *member)
{
	return list_member_oid(truncates, atooid(member->field[MEMBER_XMIN]));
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
	List *truncates = event_values(then, TRUNCATED);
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
		if (now->by_blocks || !agree(member, before, MEMBER_TOAST) ||
			!agree(member, before, MEMBER_PERSISTENCE) || (columns_altered && !has_toast))
			return SYNCPOOL_HARMFUL;
		if (!is_truncated(truncates, member) && !(has_toast && *then->identity == RELKIND_RELATION))
			likeness = SYNCPOOL_UNEXPLAINED;
	}

	/* A new partition must have the file that it was created or attached with. */
	next = 0;
	foreach(cell, members)
	{
		const Entry *member = lfirst(cell);
		Oid file = atooid(member->field[MEMBER_FILE]);

		if (find_member(old, &next, member) == NULL && OidIsValid(file) &&
			file != atooid(member->field[MEMBER_OID]) &&
			strcmp(member->field[MEMBER_XMIN], member->field[MEMBER_JOINED]) != 0 &&
			!is_truncated(truncates, member))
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
	if (strcmp(then->moves, source->moves) != 0)
		return "its partitioned table was renamed, moved or given another owner on the publisher";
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

	if (!any_member_differs(then->counted_leaves ? then->counted_leaves : then->target_leaves,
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
		(*reason = compare_columns(fingerprint, now, &columns_altered)) != NULL ||
		(!now->caught_up && (*reason = compare_events(fingerprint, now)) != NULL))
		return SYNCPOOL_HARMFUL;

	if (strcmp(fingerprint->members, now->source.members) != 0)
		likeness = compare_members(fingerprint, now, columns_altered, reason);
	if (likeness != SYNCPOOL_HARMLESS)
		return now->caught_up || now->by_blocks ? SYNCPOOL_HARMFUL : likeness;

	return *fingerprint->target_leaves ? compare_target(fingerprint, now, reason) :
										 SYNCPOOL_HARMLESS;
}

char *
syncpool_fingerprint_out(const SyncpoolFingerprint *f)
{
	return psprintf("%s\n%s\n%s\n%s\n%s\n%s\n%s\n%s\n%s", f->publisher, f->identity,
					f->publications, f->columns, f->members, f->moves, f->target_columns,
					f->target_leaves, f->events);
}

SyncpoolFingerprint *
syncpool_fingerprint_in(const char *text)
{
	SyncpoolFingerprint *f = palloc0(sizeof(SyncpoolFingerprint));
	const char **lines[] = {&f->publisher,		&f->identity,	   &f->publications,
							&f->columns,		&f->members,	   &f->moves,
							&f->target_columns, &f->target_leaves, &f->events};
	char *rest = pstrdup(text);

	for (size_t i = 0; i < lengthof(lines); i++)
		*lines[i] = next_piece(&rest, '\n');
	return f;
}
