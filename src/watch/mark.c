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
#include "pgstat.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "base/stop_point.h"
#include "catalog/watches.h"
#include "compat.h"
#include "target/table.h"
#include "watch/mark.h"

/* The fields of an entry in the lists of columns and of members.  Both are in order of the first.
 */
enum
{
	COLUMN_NUMBER,
	COLUMN_NAME,
	COLUMN_XMIN,
	COLUMN_TYPE,
	COLUMN_GENERATED
};

enum
{
	MEMBER_OID,
	MEMBER_FILE,
	MEMBER_JOINED,
	MEMBER_TOAST,
	MEMBER_PERSISTENCE
};

/* How much later a subtransaction's xid may be.  A frozen xmin can seem to lie anywhere ahead. */
#define SUBTRANSACTION_REACH (1 << 22)

/* And in that of publications. */
#define PUBLICATION_BY_TABLE 2

#define HAS_UNLOGGED_PARTITION "one of its partitions is unlogged on the publisher"

static const char *
or_empty(const char *text)
{
	return text ? text : "";
}

SyncpoolMark
syncpool_mark_take(Oid relid, const SyncpoolDefinition *source)
{
	SyncpoolMark mark = {
		.oid = psprintf("%u", source->identity ? source->oid : InvalidOid),
		.identity = or_empty(source->identity),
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

		/* The server resets its statistics when it recovers from a crash. */
		if (class->relpersistence == RELPERSISTENCE_UNLOGGED)
			mark.crash = psprintf(INT64_FORMAT, pgstat_fetch_stat_archiver()->stat_reset_timestamp);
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

/* The piece with this number, counted from 0, of a text that ends at a zero or at "end". */
static char *
piece(const char *text, int number, char separator, char end)
{
	char stops[] = {separator, end, '\0'};

	for (; number > 0; number--)
	{
		text += strcspn(text, stops);
		text += *text == separator;
	}
	return pnstrdup(text, strcspn(text, stops));
}

SyncpoolMark
syncpool_mark_in(const char *text)
{
	SyncpoolMark m;
	const char **lines[] = {&m.oid,	  &m.identity, &m.publications, &m.columns,
							&m.types, &m.members,  &m.moves,		&m.named,
							&m.natts, &m.shape,	   &m.crash};

	for (int i = 0; i < (int) lengthof(lines); i++)
		*lines[i] = piece(text, i, '\n', '\0');
	return m;
}

static char *
field(const char *entry, int number)
{
	return piece(entry, number, ':', ' ');
}

static bool
differ(const char *a, const char *b, int number)
{
	return strcmp(field(a, number), field(b, number)) != 0;
}

/* Points to the end of the list after the last. */
static const char *
next_entry(const char *entry)
{
	entry += strcspn(entry, " ");
	return entry + (*entry == ' ');
}

/* Moves *list on to the entry that has this first field, and returns false if there is none. */
static bool
seek(const char **list, Oid first)
{
	while (**list && atooid(*list) < first)
		*list = next_entry(*list);
	return **list && atooid(*list) == first;
}

bool
syncpool_mark_has_member(const SyncpoolMark *mark, Oid partition)
{
	const char *members = mark->members;

	return seek(&members, partition);
}

bool
syncpool_mark_may_have_added(const SyncpoolMark *mark, Oid partition, TransactionId xid)
{
	const char *members = mark->members;

	return seek(&members, partition) &&
		   atooid(field(members, MEMBER_JOINED)) - xid < SUBTRANSACTION_REACH;
}

bool
syncpool_mark_has_unlogged_partition(const SyncpoolMark *mark)
{
	if (mark->identity[0] != RELKIND_PARTITIONED_TABLE)
		return false;
	for (const char *member = mark->members; *member; member = next_entry(member))
	{
		if (atooid(field(member, MEMBER_FILE)) != InvalidOid &&
			*field(member, MEMBER_PERSISTENCE) == RELPERSISTENCE_UNLOGGED)
			return true;
	}
	return false;
}

List *
syncpool_mark_added_columns(const SyncpoolMark *then, const SyncpoolMark *now)
{
	const char *old = then->columns;
	List *names = NIL;

	for (const char *column = now->columns; *column; column = next_entry(column))
	{
		if (!seek(&old, atooid(column)))
			names = lappend(names, makeString(field(column, COLUMN_NAME)));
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
		char hex[2 * NAMEDATALEN] = "";
		const char *name;

		if (!HeapTupleIsValid(tuple))
			continue;
		name = NameStr(((Form_pg_attribute) GETSTRUCT(tuple))->attname);
		(void) hex_encode(name, strlen(name), hex);
		if (strstr(columns, psprintf(":%s:", hex)) == NULL)
			return true;
	}
	return false;
}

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

	for (const char *column = now->columns; *column; column = next_entry(column))
	{
		bool existed = seek(&old, atooid(column));

		if (existed && differ(old, column, COLUMN_TYPE))
			return "one of its columns was given another type on the publisher";
		if (existed && differ(old, column, COLUMN_GENERATED))
			return "one of its columns is no longer generated on the publisher";
		if (existed && differ(old, column, COLUMN_XMIN) &&
			(++altered > 1 || has_spare_column(relid, now->natts, now->columns)))
			return "its columns were altered on the publisher";

		/* An earlier column may have left values here, and a new file hides a default. */
		if (!existed &&
			(atooid(column) != previous + 1 || differ(then->members, now->members, MEMBER_FILE) ||
			 has_spare_column(relid, then->natts, then->columns)))
			return "a column was added on the publisher";
		previous = atooid(column);
		for (const char *other = then->columns; *other; other = next_entry(other))
		{
			if (atooid(other) != atooid(column) && !differ(other, column, COLUMN_NAME))
				return "the name of one of its columns has passed to another on the publisher";
		}
	}
	return strcmp(then->types, now->types) != 0 ?
			   "the type of one of its columns was altered on the publisher" :
			   NULL;
}

/* A table that a publication names cannot be made unlogged.  A partition's list ends with bare
 * xids. */
static bool
is_published_by_name(const SyncpoolMark *mark)
{
	const char *last = strrchr(mark->publications, ' ');

	return *field(mark->publications, PUBLICATION_BY_TABLE) && (last == NULL || strchr(last, ':'));
}

static const char *
compare_file(const SyncpoolMark *then, const SyncpoolMark *now)
{
	if (strcmp(then->members, now->members) == 0)
		return NULL;
	if (differ(then->members, now->members, MEMBER_TOAST) ||
		differ(then->members, now->members, MEMBER_PERSISTENCE))
		return differ(then->members, now->members, MEMBER_FILE) ?
				   "it was rewritten on the publisher" :
				   NULL;
	if (!differ(then->members, now->members, MEMBER_FILE) ||
		atooid(field(now->members, MEMBER_TOAST)) != InvalidOid ||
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
	for (const char *old = then->members; *old; old = next_entry(old))
	{
		if (!seek(&list, atooid(old)) || differ(old, list, MEMBER_JOINED))
			return "one of its partitions was detached or dropped on the publisher";
		if (differ(old, list, MEMBER_FILE))
			return "one of its partitions was truncated or rewritten on the publisher";
	}

	/* A table's first file is named after it. */
	list = then->members;
	for (const char *member = now->members; *member; member = next_entry(member))
	{
		if (!seek(&list, atooid(member)) && atooid(field(member, MEMBER_FILE)) != InvalidOid &&
			atooid(field(member, MEMBER_FILE)) != atooid(member))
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
