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
 * - a partition that is created in its place, or attached while it is empty;
 * - a new file for a table without partitions that has kept its TOAST table.  ALTER
 *   TABLE replaces that too, VACUUM FULL changes no row, and TRUNCATE is streamed;
 * - here, a new partition, and columns that the source does not have.
 *
 * Catalog rows are known by their xmin, so a change that was taken back shows
 * too.  A column or a partition that has come and gone leaves no row, but matters
 * only if the stream has brought changes for it, and catch-up sees those.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/pg_attribute.h"
#include "catalog/pg_class.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_type.h"
#include "common/hashfn.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "utils/builtins.h"
#include "utils/catcache.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "base/stop_point.h"
#include "compat.h"
#include "sync/fingerprint.h"
#include "target/table.h"

/* The fields of an entry in each of the lists. */
enum
{
	COLUMN_NUMBER,
	COLUMN_NAME,
	COLUMN_XMIN,
	COLUMN_TYPE /* the source's OID, or the local type's version */
};

enum
{
	MEMBER_OID,
	MEMBER_FILE,
	MEMBER_JOINED,
	MEMBER_TOAST,
	MEMBER_PERSISTENCE,
	MAX_FIELDS
};

/* A local member has this field instead. */
#define MEMBER_LAST_CRASH MEMBER_TOAST

enum
{
	EVENT_KIND,
	EVENT_PARTITION,
	EVENT_XID
};

/* The kinds of events.  Both are about partitions of the source that are younger than the copy. */
#define PARTITION_JOINED "j"  /* it has been added to the members */
#define PARTITION_WRITTEN "p" /* catch-up has had changes for it, the first from this xid */

/* Release 1.1 noted these when changes came under other column names. */
#define COLUMN_EVENTS "cm"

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
	foreach_ptr(Entry, entry, entries)
	{
		if (agree(entry, model, field))
			return entry;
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

static bool
has_event(const SyncpoolFingerprint *fingerprint, const char *kind, Oid partition)
{
	foreach_ptr(const Entry, event, parse_entries(fingerprint->events))
	{
		if (strcmp(event->field[EVENT_KIND], kind) == 0 &&
			atooid(event->field[EVENT_PARTITION]) == partition)
			return true;
	}
	return false;
}

static void
add_event(SyncpoolFingerprint *fingerprint, const char *kind, Oid partition, TransactionId xid)
{
	const char *events = fingerprint->events;

	fingerprint->events = MemoryContextStrdup(GetMemoryChunkContext(fingerprint),
											  psprintf("%s%s%s:%u:%u", events, *events ? " " : "",
													   kind, partition, xid));
}

static const Entry *
member_by_oid(List *members, Oid oid)
{
	return find_entry(members, &(Entry){.field[MEMBER_OID] = psprintf("%u", oid)}, MEMBER_OID);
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

static uint32 type_version(Oid type);

/* The columns of a local table or composite type.  Takes no lock on it. */
static char *
local_columns(Oid relid)
{
	Relation catalog = table_open(AttributeRelationId, AccessShareLock);
	StringInfoData text;
	ScanKeyData keys[2];
	SysScanDesc scan;
	HeapTuple tuple;

	initStringInfo(&text);
	ScanKeyInit(&keys[0], Anum_pg_attribute_attrelid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(relid));
	ScanKeyInit(&keys[1], Anum_pg_attribute_attnum, BTGreaterStrategyNumber, F_INT2GT,
				Int16GetDatum(0));
	scan = systable_beginscan(catalog, AttributeRelidNumIndexId, true, NULL, 2, keys);
	while ((tuple = systable_getnext(scan)) != NULL)
	{
		Form_pg_attribute column = (Form_pg_attribute) GETSTRUCT(tuple);

		if (!column->attisdropped)
			appendStringInfo(&text, "%s%d:%s:%u:%u", text.len > 0 ? " " : "", column->attnum,
							 to_hex(NameStr(column->attname)),
							 HeapTupleHeaderGetRawXmin(tuple->t_data),
							 type_version(column->atttypid));
	}
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return text.data;
}

static uint32
enum_version(Oid type)
{
	CatCList *labels = SearchSysCacheList1(ENUMTYPOIDNAME, ObjectIdGetDatum(type));
	uint32 version = 0;

	for (int i = 0; i < labels->n_members; i++)
		version += hash_bytes_uint32(HeapTupleHeaderGetRawXmin(labels->members[i]->tuple.t_data));
	ReleaseSysCacheList(labels);
	return version;
}

/* Changes with each enum label and composite attribute in a local type; 0 if it has none. */
static uint32
type_version(Oid type)
{
	const char *attributes;

	check_stack_depth();
	if (type < FirstNormalObjectId)
		return 0;

	switch (get_typtype(type))
	{
		case TYPTYPE_ENUM:
			return enum_version(type);
		case TYPTYPE_COMPOSITE:
			attributes = local_columns(get_typ_typrelid(type));
			return hash_bytes((const unsigned char *) attributes, (int) strlen(attributes));
		case TYPTYPE_DOMAIN:
			return type_version(getBaseType(type));
		case TYPTYPE_RANGE:
			return type_version(get_range_subtype(type));
		case TYPTYPE_MULTIRANGE:
			return type_version(get_multirange_range(type));
		default:
			return type_version(get_element_type(type));
	}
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

/*
 * Recovery empties unlogged tables but keeps their files' numbers.  It also resets
 * the statistics, which a clean restart does not.
 */
static const char *
last_crash(Oid relid)
{
	if (get_rel_relkind(relid) != RELKIND_RELATION ||
		get_rel_persistence(relid) != RELPERSISTENCE_UNLOGGED)
		return "";
	return psprintf(INT64_FORMAT, pgstat_fetch_stat_archiver()->stat_reset_timestamp);
}

static char *
target_leaves(Oid relid)
{
	List *tree = syncpool_table_tree(relid, NoLock);
	StringInfoData text;

	initStringInfo(&text);
	list_sort(tree, list_oid_cmp);
	foreach_oid(member, tree)
		appendStringInfo(&text, "%s%u:%u:%u:%s", text.len > 0 ? " " : "", member,
						 GetSysCacheOid1(RELOID, Anum_pg_class_relfilenode,
										 ObjectIdGetDatum(member)),
						 member == relid ? InvalidTransactionId : joined_at(member),
						 last_crash(member));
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
		.types = source->types,
		.members = source->members,
		.moves = source->moves,
		.copied = "",
		.target_columns = "",
		.target_leaves = "",
		.events = "",
	};
	return fingerprint;
}

void
syncpool_fingerprint_add_columns(SyncpoolFingerprint *fingerprint, Oid relid,
								 const SyncpoolSource *source)
{
	MemoryContext context = GetMemoryChunkContext(fingerprint);
	StringInfoData names;

	/* A later round keeps what the first has found. */
	if (*fingerprint->target_columns)
		return;

	initStringInfo(&names);
	for (int i = 0; i < source->natts; i++)
		appendStringInfo(&names, "%s:%s", i > 0 ? " " : "", to_hex(source->attnames[i]));
	fingerprint->copied = MemoryContextStrdup(context, names.data);
	fingerprint->target_columns = MemoryContextStrdup(context, local_columns(relid));
}

void
syncpool_fingerprint_get_copied(const SyncpoolFingerprint *fingerprint, int *natts,
								char ***attnames)
{
	List *columns = parse_entries(fingerprint->copied);

	if (columns == NIL)
		return;
	*natts = list_length(columns);
	*attnames = palloc(*natts * sizeof(char *));
	foreach_ptr(Entry, column, columns)
		(*attnames)[foreach_current_index(column)] = pstrdup(name_of(column));
}

void
syncpool_fingerprint_add_files(SyncpoolFingerprint *fingerprint, Oid relid)
{
	fingerprint->target_leaves = MemoryContextStrdup(GetMemoryChunkContext(fingerprint),
													 target_leaves(relid));
}

bool
syncpool_fingerprint_note_partition(SyncpoolFingerprint *fingerprint, Oid partition,
									TransactionId xid)
{
	if (has_event(fingerprint, PARTITION_WRITTEN, partition) ||
		(member_by_oid(parse_entries(fingerprint->members), partition) &&
		 !has_event(fingerprint, PARTITION_JOINED, partition)))
		return false;
	add_event(fingerprint, PARTITION_WRITTEN, partition, xid);
	return true;
}

const char *
syncpool_fingerprint_compare_stream(const SyncpoolFingerprint *fingerprint,
									const LogicalRepRelation *remote)
{
	List *columns = parse_entries(fingerprint->columns);
	List *copied = parse_entries(fingerprint->copied);

	for (int i = 0; i < remote->natts && SYNCPOOL_GUARD("fingerprint"); i++)
	{
		const Entry *column =
			find_entry(columns, &(Entry){.field[COLUMN_NAME] = to_hex(remote->attnames[i])},
					   COLUMN_NAME);

		if (column == NULL || atooid(column->field[COLUMN_TYPE]) != remote->atttyps[i])
			return psprintf("its column \"%s\" was added or altered on the publisher",
							remote->attnames[i]);
		if (copied != NIL && !find_entry(copied, column, COLUMN_NAME))
			return "the way it is published has changed";
	}
	return NULL;
}

/* Has one of the former members gone, or does it differ in this field? */
static bool
any_member_differs(const char *former, const char *present, int field)
{
	List *members;
	int next = 0;

	if (strcmp(former, present) == 0)
		return false;

	members = parse_entries(present);
	foreach_ptr(Entry, before, parse_entries(former))
	{
		const Entry *member = find_member(members, &next, before);

		if (member == NULL || !agree(member, before, field))
			return true;
	}
	return false;
}

bool
syncpool_fingerprint_has_files(const SyncpoolFingerprint *fingerprint, Oid relid)
{
	return !any_member_differs(fingerprint->target_leaves, target_leaves(relid), MEMBER_FILE);
}

/* Each of the comparisons below returns why the copy cannot be made exact, or NULL. */

static const char *
compare_columns(const SyncpoolFingerprint *then, const SyncpoolDefinition *source)
{
	List *old;
	List *columns;

	if (strcmp(then->columns, source->columns) == 0)
		return NULL;

	old = parse_entries(then->columns);
	columns = parse_entries(source->columns);
	foreach_ptr(Entry, column, old)
	{
		if (!find_entry(columns, column, COLUMN_NUMBER))
			return psprintf("its column \"%s\" was dropped on the publisher", name_of(column));
	}
	foreach_ptr(Entry, column, columns)
	{
		const Entry *before = find_entry(old, column, COLUMN_NUMBER);

		if (before == NULL || !agree(before, column, COLUMN_XMIN))
			return psprintf("its column \"%s\" was added or altered on the publisher",
							name_of(column));
	}
	return NULL;
}

/*
 * The TRUNCATE of a partition is not streamed, and keeps the file if that is from the same
 * transaction.  So the transaction that made a partition must not have written to it.
 * Its subtransactions have later xids.
 */
static const char *
compare_events(const SyncpoolFingerprint *then, const SyncpoolDefinition *source)
{
	List *members = *then->events ? parse_entries(source->members) : NIL;

	if (strpbrk(then->events, COLUMN_EVENTS))
		return "changes have come for its columns under other names";

	foreach_ptr(const Entry, event, parse_entries(then->events))
	{
		TransactionId writer = atooid(event->field[EVENT_XID]);
		const Entry *member;

		if (strcmp(event->field[EVENT_KIND], PARTITION_WRITTEN) != 0)
			continue;
		if ((member = member_by_oid(members, atooid(event->field[EVENT_PARTITION]))) == NULL)
			return "one of its partitions was detached or dropped on the publisher";
		if (TransactionIdIsValid(writer) &&
			!TransactionIdPrecedes(atooid(member->field[MEMBER_JOINED]), writer))
			return "a partition was added and written to in one transaction on the publisher";
	}
	return NULL;
}

/* Would a rewrite by ALTER TABLE show in the source's TOAST table, and be told from other new
 * files? */
static bool
rewrite_would_show(const SyncpoolFingerprint *then)
{
	List *members = parse_entries(then->members);

	return *then->identity == RELKIND_RELATION && members != NIL &&
		   OidIsValid(atooid(((Entry *) linitial(members))->field[MEMBER_TOAST]));
}

/* Adds the partitions that have joined without harm to the fingerprint. */
static const char *
compare_members(SyncpoolFingerprint *then, const SyncpoolDefinition *source, bool by_blocks)
{
	List *old;
	int next = 0;

	if (strcmp(then->members, source->members) == 0)
		return NULL;
	if (any_member_differs(then->members, source->members, MEMBER_JOINED))
		return "one of its partitions was detached or dropped on the publisher";
	if (any_member_differs(then->members, source->members,
						   !by_blocks && rewrite_would_show(then) ? MEMBER_TOAST : MEMBER_FILE))
		return "it was rewritten or truncated on the publisher";
	if (source->gained_rows)
		return "a partition that holds rows was attached on the publisher";

	old = parse_entries(then->members);
	foreach_ptr(const Entry, member, parse_entries(source->members))
	{
		Oid oid = atooid(member->field[MEMBER_OID]);
		Oid file = atooid(member->field[MEMBER_FILE]);

		if (find_member(old, &next, member))
			continue;

		/* A table's first file has the number of its OID. */
		if ((OidIsValid(file) && file != oid) ||
			*member->field[MEMBER_PERSISTENCE] != RELPERSISTENCE_PERMANENT)
			return "a new partition is unlogged, or was rewritten or truncated, on the publisher";
		add_event(then, PARTITION_JOINED, oid, InvalidTransactionId);
	}
	then->members = MemoryContextStrdup(GetMemoryChunkContext(then), source->members);
	return NULL;
}

/* Is it the same table, and published in the same way? */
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

/* Only those matter that the copy has filled, or if that is not known, that the source has too. */
static const char *
compare_target_columns(const SyncpoolFingerprint *then, Oid relid)
{
	const char *present = *then->target_columns ? local_columns(relid) : "";
	List *sources;
	List *columns;

	if (strcmp(then->target_columns, present) == 0)
		return NULL;

	sources = parse_entries(*then->copied ? then->copied : then->columns);
	columns = parse_entries(present);
	foreach_ptr(const Entry, before, parse_entries(then->target_columns))
	{
		const Entry *column = find_entry(columns, before, COLUMN_NAME);

		if (!find_entry(sources, before, COLUMN_NAME))
			continue;

		/* Release 1.1 stored neither the xmin nor the type's version. */
		if (column == NULL || !agree(column, before, COLUMN_NUMBER) ||
			(*before->field[COLUMN_XMIN] && !agree(column, before, COLUMN_XMIN)) ||
			atooid(column->field[COLUMN_TYPE]) != atooid(before->field[COLUMN_TYPE]))
			return psprintf("its column \"%s\", or that column's type, was altered here",
							name_of(before));
	}
	return NULL;
}

static const char *
compare_target_files(const SyncpoolFingerprint *then, Oid relid)
{
	const char *leaves = *then->target_leaves ? target_leaves(relid) : "";

	if (any_member_differs(then->target_leaves, leaves, MEMBER_JOINED))
		return "one of its partitions was detached or dropped here";
	if (any_member_differs(then->target_leaves, leaves, MEMBER_FILE))
		return "it was rewritten or truncated here";
	if (any_member_differs(then->target_leaves, leaves, MEMBER_LAST_CRASH))
		return "it is unlogged, and this server has crashed";
	return NULL;
}

bool
syncpool_fingerprint_allows_truncate(const SyncpoolFingerprint *fingerprint, Oid relid)
{
	return rewrite_would_show(fingerprint) && compare_target_files(fingerprint, relid) == NULL;
}

const char *
syncpool_fingerprint_compare(SyncpoolFingerprint *fingerprint, const SyncpoolReading *now)
{
	const char *reason;

	if (!SYNCPOOL_GUARD("fingerprint"))
		return NULL;

	if ((reason = compare_source(fingerprint, now)) != NULL ||
		(reason = compare_columns(fingerprint, &now->source)) != NULL ||
		(reason = compare_members(fingerprint, &now->source, now->by_blocks)) != NULL ||
		(reason = compare_events(fingerprint, &now->source)) != NULL)
		return reason;
	if (strcmp(fingerprint->types, now->source.types) != 0)
		return "the type of one of its columns was altered on the publisher";
	if ((reason = compare_target_columns(fingerprint, now->relid)) != NULL)
		return reason;
	return compare_target_files(fingerprint, now->relid);
}

char *
syncpool_fingerprint_out(const SyncpoolFingerprint *f)
{
	return psprintf("%s\n%s\n%s\n%s\n%s\n%s\n%s\n%s\n%s\n%s\n%s", f->publisher, f->identity,
					f->publications, f->columns, f->members, f->moves, f->target_columns,
					f->target_leaves, f->events, f->types, f->copied);
}

SyncpoolFingerprint *
syncpool_fingerprint_in(const char *text)
{
	SyncpoolFingerprint *f = palloc0(sizeof(SyncpoolFingerprint));
	const char **lines[] = {&f->publisher, &f->identity, &f->publications,	 &f->columns,
							&f->members,   &f->moves,	 &f->target_columns, &f->target_leaves,
							&f->events,	   &f->types,	 &f->copied};
	char *rest = pstrdup(text);

	for (size_t i = 0; i < lengthof(lines); i++)
		*lines[i] = next_piece(&rest, '\n');
	return f;
}
