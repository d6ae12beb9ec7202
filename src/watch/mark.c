/*
 * mark.c
 *	  What is remembered of a ready table's source, and which changes put the table in doubt.
 *
 * A doubt costs a comparison of the contents.  These changes need none:
 *
 * - a column is dropped, and no enum or composite type goes with it;
 * - one is renamed, or altered without a new type or a rewrite, unless it ceases to be
 *   generated, or the table has another here into which changes could have gone under a
 *   passing name;
 * - a column is added here and there, unless it brings such a type, or older rows get
 *   a value, which look.c asks;
 * - a logged partition is created in its place, or attached while it is empty, and not
 *   written to by that transaction;
 * - a table without partitions gets a new file, and ALTER TABLE has not rewritten it: it
 *   has kept its TOAST table, or has the same columns and cannot have been unlogged.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_class.h"
#include "common/hashfn.h"
#include "nodes/value.h"
#include "utils/syscache.h"

#include "base/stop_point.h"
#include "catalog/watches.h"
#include "compat.h"
#include "publisher/entries.h"
#include "target/table.h"
#include "watch/mark.h"

/* How much later a subtransaction's xid may be.  A frozen xmin can seem to lie anywhere ahead. */
#define SUBTRANSACTION_REACH (1 << 22)

/* The field of an entry in "publications" that is set if the publication names the table. */
#define PUBLICATION_BY_TABLE 2

#define HAS_UNLOGGED_PARTITION "one of its partitions is unlogged on the publisher"

SyncpoolMark
syncpool_mark_take(Oid relid, const SyncpoolDefinition *source)
{
	SyncpoolMark mark = {
		.oid = psprintf("%u", source->identity ? source->oid : InvalidOid),
		.identity = source->identity ? source->identity : "",
		.publications = source->publications,
		.columns = source->columns,
		.types = source->types,
		.members = source->members,
		.moves = source->moves,
		.named = source->named,
		.natts = "",
		.crash = "",
	};
	uint32 shape = 0;

	foreach_oid(member, syncpool_table_tree(relid, NoLock))
	{
		HeapTuple tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(member));
		Form_pg_class class;

		if (!HeapTupleIsValid(tuple))
			continue;
		class = (Form_pg_class) GETSTRUCT(tuple);
		shape += hash_combine(string_hash(NameStr(class->relname), NAMEDATALEN),
							  hash_combine(class->relfilenode, class->relnatts));
		if (class->oid == relid)
			mark.natts = psprintf("%d", class->relnatts);

		if (class->relpersistence == RELPERSISTENCE_UNLOGGED)
			mark.crash = syncpool_last_crash();
		ReleaseSysCache(tuple);
	}
	mark.shape = psprintf("%u", shape);
	return mark;
}

char *
syncpool_mark_out(SyncpoolMark m)
{
	return psprintf("%s\n%s\n%s\n%s\n%s\n%s\n%s\n%s\n%s\n%s\n%s", m.oid, m.identity, m.publications,
					m.columns, m.types, m.members, m.moves, m.named, m.natts, m.shape, m.crash);
}

SyncpoolMark
syncpool_mark_in(const char *text)
{
	SyncpoolMark m;
	const char **lines[] = {&m.oid,	  &m.identity, &m.publications, &m.columns,
							&m.types, &m.members,  &m.moves,		&m.named,
							&m.natts, &m.shape,	   &m.crash};

	for (int i = 0; i < (int) lengthof(lines); i++)
		*lines[i] = syncpool_entries_line(text, i);
	return m;
}

bool
syncpool_mark_has_member(const SyncpoolMark *mark, Oid partition)
{
	const char *members = mark->members;

	return syncpool_entry_seek(&members, partition);
}

bool
syncpool_mark_may_have_added(const SyncpoolMark *mark, Oid partition, TransactionId xid)
{
	const char *members = mark->members;

	return syncpool_entry_seek(&members, partition) &&
		   syncpool_entry_oid(members, SYNCPOOL_MEMBER_JOINED) - xid < SUBTRANSACTION_REACH;
}

bool
syncpool_mark_has_unlogged_partition(const SyncpoolMark *mark)
{
	if (mark->identity[0] != RELKIND_PARTITIONED_TABLE)
		return false;
	syncpool_foreach_entry(member, mark->members)
	{
		if (syncpool_entry_oid(member, SYNCPOOL_MEMBER_FILE) != InvalidOid &&
			*syncpool_entry_field(member, SYNCPOOL_MEMBER_PERSISTENCE) == RELPERSISTENCE_UNLOGGED)
			return true;
	}
	return false;
}

List *
syncpool_mark_added_columns(const SyncpoolMark *then, const SyncpoolMark *now)
{
	const char *old = then->columns;
	List *names = NIL;

	syncpool_foreach_entry(column, now->columns)
	{
		if (!syncpool_entry_seek(&old, atooid(column)))
			names = lappend(names, makeString(syncpool_entry_field(column, SYNCPOOL_COLUMN_NAME)));
	}
	return names;
}

/* Is there a local column, up to this number, whose name is not in the source's list? */
static bool
has_spare_column(Oid relid, const char *natts, const char *columns)
{
	for (AttrNumber number = (AttrNumber) atooid(natts); number > 0; number--)
	{
		HeapTuple tuple = SearchSysCacheCopyAttNum(relid, number);

		if (HeapTupleIsValid(tuple) &&
			!syncpool_entry_find(columns, SYNCPOOL_COLUMN_NAME,
								 syncpool_name_in_hex(
									 NameStr(((Form_pg_attribute) GETSTRUCT(tuple))->attname))))
			return true;
	}
	return false;
}

/* Each of the comparisons below returns why the table is in doubt, or NULL. */

static const char *
compare_columns(Oid relid, const SyncpoolMark *then, const SyncpoolMark *now)
{
	const char *old = then->columns;
	Oid previous = 0;
	int altered = 0;

	if (strcmp(then->columns, now->columns) == 0)
		return strcmp(then->types, now->types) == 0 ?
				   NULL :
				   "the type of one of its columns was altered on the publisher";

	syncpool_foreach_entry(column, now->columns)
	{
		bool existed = syncpool_entry_seek(&old, atooid(column));

		if (existed && syncpool_entries_differ(old, column, SYNCPOOL_COLUMN_TYPE))
			return "one of its columns was given another type on the publisher";
		if (existed && syncpool_entries_differ(old, column, SYNCPOOL_COLUMN_GENERATED))
			return "one of its columns is no longer generated on the publisher";
		if (existed && syncpool_entries_differ(old, column, SYNCPOOL_COLUMN_XMIN) &&
			(++altered > 1 || has_spare_column(relid, now->natts, now->columns)))
			return "its columns were altered on the publisher";

		/* An earlier column may have left values here, and a new file hides a default. */
		if (!existed &&
			(atooid(column) != previous + 1 ||
			 syncpool_entries_differ(then->members, now->members, SYNCPOOL_MEMBER_FILE) ||
			 has_spare_column(relid, then->natts, then->columns)))
			return "a column was added on the publisher";
		previous = atooid(column);
		syncpool_foreach_entry(other, then->columns)
		{
			if (atooid(other) != atooid(column) &&
				!syncpool_entries_differ(other, column, SYNCPOOL_COLUMN_NAME))
				return "the name of one of its columns has passed to another on the publisher";
		}
	}
	return strcmp(then->types, now->types) != 0 ?
			   "the type of one of its columns was altered on the publisher" :
			   NULL;
}

/*
 * Does a publication name the table itself?  Then it cannot be made unlogged.  The list
 * of a partition, which may be named through an ancestor, ends with xids that have no colon.
 */
static bool
is_published_by_name(const SyncpoolMark *mark)
{
	const char *last = strrchr(mark->publications, ' ');

	return *syncpool_entry_field(mark->publications, PUBLICATION_BY_TABLE) &&
		   (last == NULL || strchr(last, ':'));
}

static const char *
compare_file(const SyncpoolMark *then, const SyncpoolMark *now)
{
	if (strcmp(then->members, now->members) == 0)
		return NULL;
	if (syncpool_entries_differ(then->members, now->members, SYNCPOOL_MEMBER_TOAST) ||
		syncpool_entries_differ(then->members, now->members, SYNCPOOL_MEMBER_PERSISTENCE))
		return syncpool_entries_differ(then->members, now->members, SYNCPOOL_MEMBER_FILE) ?
				   "it was rewritten on the publisher" :
				   NULL;
	if (!syncpool_entries_differ(then->members, now->members, SYNCPOOL_MEMBER_FILE) ||
		syncpool_entry_oid(now->members, SYNCPOOL_MEMBER_TOAST) != InvalidOid ||
		(strcmp(then->columns, now->columns) == 0 && is_published_by_name(now)))
		return NULL;
	return "it was rewritten on the publisher";
}

/* Nothing tells a partition's TRUNCATE, which is not sent, from its VACUUM FULL. */
static const char *
compare_partitions(const SyncpoolMark *then, const SyncpoolMark *now)
{
	const char *list = now->members;

	if (strcmp(then->members, now->members) == 0)
		return NULL;
	if (syncpool_mark_has_unlogged_partition(now) && !syncpool_mark_has_unlogged_partition(then))
		return HAS_UNLOGGED_PARTITION;
	syncpool_foreach_entry(old, then->members)
	{
		if (!syncpool_entry_seek(&list, atooid(old)) ||
			syncpool_entries_differ(old, list, SYNCPOOL_MEMBER_JOINED))
			return "one of its partitions was detached or dropped on the publisher";
		if (syncpool_entries_differ(old, list, SYNCPOOL_MEMBER_FILE))
			return "one of its partitions was truncated or rewritten on the publisher";
	}

	/* A table's first file is named after it. */
	list = then->members;
	syncpool_foreach_entry(member, now->members)
	{
		if (!syncpool_entry_seek(&list, atooid(member)) &&
			syncpool_entry_oid(member, SYNCPOOL_MEMBER_FILE) != InvalidOid &&
			syncpool_entry_oid(member, SYNCPOOL_MEMBER_FILE) != atooid(member))
			return "one of its partitions was truncated or rewritten on the publisher";
	}
	return NULL;
}

const char *
syncpool_mark_doubt(Oid relid, const SyncpoolMark *then, const SyncpoolMark *now)
{
	const char *cause;

	if (!SYNCPOOL_GUARD("watch"))
		return NULL;
	if (strcmp(then->oid, now->oid) != 0)
		return *now->identity ? "its name has passed to another table on the publisher" :
								"it was dropped or renamed on the publisher";
	if (strcmp(then->publications, now->publications) != 0)
		return *now->publications ? "the way it is published has changed" :
									"it is no longer published";
	if (strcmp(then->moves, now->moves) != 0)
		return "its partitioned table was renamed, moved or given another owner on the publisher";
	if (strcmp(then->named, now->named) != 0)
		return "it was renamed, moved or given another owner on the publisher";
	if (*then->crash && strcmp(then->crash, now->crash) != 0)
		return "it is unlogged here, and the server may have crashed";
	cause = now->identity[0] == RELKIND_PARTITIONED_TABLE ? compare_partitions(then, now) :
															compare_file(then, now);
	return cause ? cause : compare_columns(relid, then, now);
}

void
syncpool_mark_exact(Oid subid, Oid relid, const SyncpoolDefinition *source)
{
	SyncpoolMark mark = syncpool_mark_take(relid, source);
	SyncpoolWatchRecord standing = {relid, SYNCPOOL_WATCH_EXACT, .mark = syncpool_mark_out(mark)};

	if (syncpool_mark_has_unlogged_partition(&mark))
	{
		standing.kind = SYNCPOOL_WATCH_IN_DOUBT;
		standing.cause = HAS_UNLOGGED_PARTITION;
	}
	syncpool_watch_records_delete(subid, relid);
	syncpool_watch_record_add(subid, &standing);
}
