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

#include "access/htup_details.h"
#include "catalog/pg_attribute.h"
#include "catalog/pg_class.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_type.h"
#include "common/hashfn.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/catcache.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/syscache.h"

#include "base/stop_point.h"
#include "base/system.h"
#include "compat.h"
#include "publisher/entries.h"
#include "sync/fingerprint.h"
#include "target/table.h"

/* A local member has this field instead.  A local column has the version of its type. */
#define MEMBER_LAST_CRASH SYNCPOOL_MEMBER_TOAST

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

static bool
has_event(const SyncpoolFingerprint *fingerprint, const char *kind, Oid partition)
{
	syncpool_foreach_entry(event, fingerprint->events)
	{
		if (!syncpool_entries_differ(event, kind, EVENT_KIND) &&
			syncpool_entry_oid(event, EVENT_PARTITION) == partition)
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

/* The entry in a list of columns that has the name of this one, or NULL. */
static const char *
namesake_in(const char *columns, const char *column)
{
	return syncpool_entry_find(columns, SYNCPOOL_COLUMN_NAME,
							   syncpool_entry_field(column, SYNCPOOL_COLUMN_NAME));
}

static const char *
name_of(const char *column)
{
	const char *hex = syncpool_entry_field(column, SYNCPOOL_COLUMN_NAME);
	char *name = palloc0(strlen(hex) / 2 + 1);

	(void) hex_decode(hex, strlen(hex), name);
	return pg_verifymbstr(name, (int) strlen(name), true) ? name : hex;
}

static uint32 type_version(Oid type);

/* The columns of a local table or composite type.  Takes no lock on it. */
static char *
local_columns(Oid relid)
{
	StringInfoData text;

	initStringInfo(&text);
	foreach_ptr(HeapTupleData, tuple,
				syncpool_system_rows(AttributeRelationId, AttributeRelidNumIndexId,
									 Anum_pg_attribute_attrelid, relid, NULL))

	{
		Form_pg_attribute column = (Form_pg_attribute) GETSTRUCT(tuple);

		if (column->attnum > 0 && !column->attisdropped)
			appendStringInfo(&text, "%s%d:%s:%u:%u", text.len > 0 ? " " : "", column->attnum,
							 syncpool_name_in_hex(NameStr(column->attname)),
							 HeapTupleHeaderGetRawXmin(tuple->t_data),
							 type_version(column->atttypid));
	}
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
	List *rows = syncpool_system_rows(InheritsRelationId, InheritsRelidSeqnoIndexId,
									  Anum_pg_inherits_inhrelid, relid, NULL);

	return rows != NIL ? HeapTupleHeaderGetRawXmin(((HeapTuple) linitial(rows))->t_data) :
						 InvalidTransactionId;
}

/* The member of that name, as it would be now. */
static char *
target_leaves(Oid relid)
{
	List *tree = syncpool_table_tree(relid, NoLock);
	StringInfoData text;

	initStringInfo(&text);
	list_sort(tree, list_oid_cmp);
	foreach_oid(member, tree)
	{
		bool unlogged = get_rel_relkind(member) == RELKIND_RELATION &&
						get_rel_persistence(member) == RELPERSISTENCE_UNLOGGED;

		appendStringInfo(&text, "%s%u:%u:%u:%s", text.len > 0 ? " " : "", member,
						 GetSysCacheOid1(RELOID, Anum_pg_class_relfilenode,
										 ObjectIdGetDatum(member)),
						 member == relid ? InvalidTransactionId : joined_at(member),
						 unlogged ? syncpool_last_crash() : "");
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
		appendStringInfo(&names, "%s:%s", i > 0 ? " " : "",
						 syncpool_name_in_hex(source->attnames[i]));
	fingerprint->copied = MemoryContextStrdup(context, names.data);
	fingerprint->target_columns = MemoryContextStrdup(context, local_columns(relid));
}

void
syncpool_fingerprint_get_copied(const SyncpoolFingerprint *fingerprint, int *natts,
								char ***attnames)
{
	List *names = NIL;

	syncpool_foreach_entry(column, fingerprint->copied)
		names = lappend(names, pstrdup(name_of(column)));
	if (names == NIL)
		return;
	*natts = list_length(names);
	*attnames = palloc(*natts * sizeof(char *));
	foreach_ptr(char, name, names)
		(*attnames)[foreach_current_index(name)] = name;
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
	const char *members = fingerprint->members;

	if (has_event(fingerprint, PARTITION_WRITTEN, partition) ||
		(syncpool_entry_seek(&members, partition) &&
		 !has_event(fingerprint, PARTITION_JOINED, partition)))
		return false;
	add_event(fingerprint, PARTITION_WRITTEN, partition, xid);
	return true;
}

const char *
syncpool_fingerprint_compare_stream(const SyncpoolFingerprint *fingerprint,
									const LogicalRepRelation *remote)
{
	for (int i = 0; i < remote->natts && SYNCPOOL_GUARD("fingerprint"); i++)
	{
		const char *column = syncpool_entry_find(fingerprint->columns, SYNCPOOL_COLUMN_NAME,
												 syncpool_name_in_hex(remote->attnames[i]));

		if (column == NULL ||
			syncpool_entry_oid(column, SYNCPOOL_COLUMN_TYPE) != remote->atttyps[i])
			return psprintf("its column \"%s\" was added or altered on the publisher",
							remote->attnames[i]);
		if (*fingerprint->copied && !namesake_in(fingerprint->copied, column))
			return "the way it is published has changed";
	}
	return NULL;
}

/* Has one of the former members gone, or does it differ in this field? */
static bool
any_member_differs(const char *former, const char *present, int field)
{
	syncpool_foreach_entry(member, former)
	{
		if (!syncpool_entry_seek(&present, atooid(member)) ||
			syncpool_entries_differ(member, present, field))
			return true;
	}
	return false;
}

bool
syncpool_fingerprint_has_files(const SyncpoolFingerprint *fingerprint, Oid relid)
{
	return !any_member_differs(fingerprint->target_leaves, target_leaves(relid),
							   SYNCPOOL_MEMBER_FILE);
}

/* Each of the comparisons below returns why the copy cannot be made exact, or NULL. */

static const char *
compare_columns(const SyncpoolFingerprint *then, const SyncpoolDefinition *source)
{
	const char *present = source->columns;
	const char *former = then->columns;

	if (strcmp(former, present) == 0)
		return NULL;
	syncpool_foreach_entry(column, then->columns)
	{
		if (!syncpool_entry_seek(&present, atooid(column)))
			return psprintf("its column \"%s\" was dropped on the publisher", name_of(column));
	}
	syncpool_foreach_entry(column, source->columns)
	{
		if (!syncpool_entry_seek(&former, atooid(column)) ||
			syncpool_entries_differ(former, column, SYNCPOOL_COLUMN_XMIN))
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
	if (strpbrk(then->events, COLUMN_EVENTS))
		return "changes have come for its columns under other names";

	syncpool_foreach_entry(event, then->events)
	{
		TransactionId writer = syncpool_entry_oid(event, EVENT_XID);
		const char *member = source->members;

		if (syncpool_entries_differ(event, PARTITION_WRITTEN, EVENT_KIND))
			continue;
		if (!syncpool_entry_seek(&member, syncpool_entry_oid(event, EVENT_PARTITION)))
			return "one of its partitions was detached or dropped on the publisher";
		if (TransactionIdIsValid(writer) &&
			!TransactionIdPrecedes(syncpool_entry_oid(member, SYNCPOOL_MEMBER_JOINED), writer))
			return "a partition was added and written to in one transaction on the publisher";
	}
	return NULL;
}

/* Would a rewrite by ALTER TABLE show, unlike other new files, by a new TOAST table? */
static bool
rewrite_would_show(const SyncpoolFingerprint *then)
{
	return *then->identity == RELKIND_RELATION &&
		   OidIsValid(syncpool_entry_oid(then->members, SYNCPOOL_MEMBER_TOAST));
}

/* Adds the partitions that have joined without harm to the fingerprint. */
static const char *
compare_members(SyncpoolFingerprint *then, const SyncpoolDefinition *source, bool by_blocks)
{
	const char *former = then->members;

	if (strcmp(then->members, source->members) == 0)
		return NULL;
	if (any_member_differs(then->members, source->members, SYNCPOOL_MEMBER_JOINED))
		return "one of its partitions was detached or dropped on the publisher";
	if (any_member_differs(then->members, source->members,
						   !by_blocks && rewrite_would_show(then) ? SYNCPOOL_MEMBER_TOAST :
																	SYNCPOOL_MEMBER_FILE))
		return "it was rewritten or truncated on the publisher";
	if (source->gained_rows)
		return "a partition that holds rows was attached on the publisher";

	syncpool_foreach_entry(member, source->members)
	{
		Oid oid = syncpool_entry_oid(member, SYNCPOOL_MEMBER_OID);
		Oid file = syncpool_entry_oid(member, SYNCPOOL_MEMBER_FILE);

		if (syncpool_entry_seek(&former, oid))
			continue;

		/* A table's first file has the number of its OID. */
		if ((OidIsValid(file) && file != oid) ||
			*syncpool_entry_field(member, SYNCPOOL_MEMBER_PERSISTENCE) != RELPERSISTENCE_PERMANENT)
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
	const char *sources = *then->copied ? then->copied : then->columns;

	if (strcmp(then->target_columns, present) == 0)
		return NULL;

	syncpool_foreach_entry(before, then->target_columns)
	{
		const char *column = namesake_in(present, before);

		if (!namesake_in(sources, before))
			continue;

		/* Release 1.1 stored neither the xmin nor the type's version. */
		if (column == NULL || syncpool_entries_differ(column, before, SYNCPOOL_COLUMN_NUMBER) ||
			(*syncpool_entry_field(before, SYNCPOOL_COLUMN_XMIN) &&
			 syncpool_entries_differ(column, before, SYNCPOOL_COLUMN_XMIN)) ||
			syncpool_entry_oid(column, SYNCPOOL_COLUMN_TYPE) !=
				syncpool_entry_oid(before, SYNCPOOL_COLUMN_TYPE))
			return psprintf("its column \"%s\", or that column's type, was altered here",
							name_of(before));
	}
	return NULL;
}

static const char *
compare_target_files(const SyncpoolFingerprint *then, Oid relid)
{
	const char *leaves = *then->target_leaves ? target_leaves(relid) : "";

	if (any_member_differs(then->target_leaves, leaves, SYNCPOOL_MEMBER_JOINED))
		return "one of its partitions was detached or dropped here";
	if (any_member_differs(then->target_leaves, leaves, SYNCPOOL_MEMBER_FILE))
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

	for (int i = 0; i < (int) lengthof(lines); i++)
		*lines[i] = syncpool_entries_line(text, i);
	return f;
}
