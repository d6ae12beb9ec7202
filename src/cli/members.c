/*
 * members.c
 *	  Which of the publisher's tables the subscriber's tables are copies of.
 *
 * Replication pairs tables by name alone.  If a table is dropped and created
 * again, or another takes its name, the subscriber's stays ready with the wrong
 * rows.  So its state holds a hash of each published table's name and OID.
 */
#include "postgres_fe.h"

#include "common/hashfn.h"

#include "replication.h"

#define KEY_LENGTH 16

static char *
key_of(const Table *table)
{
	return psprintf("%016llx",
					(unsigned long long) hash_bytes_extended((unsigned char *) table->name,
															 (int) strlen(table->name),
															 table->oid));
}

static int
compare_keys(const void *a, const void *b)
{
	return strncmp(a, b, KEY_LENGTH);
}

/* Whether this table of the publisher has been published ever since it was recorded. */
bool
members_include(const Server *subscriber, const Table *table)
{
	const char *members = subscriber->state.members;

	/* The stream has brought each table that was created or renamed since. */
	if (subscriber->state.following)
		return table->published;
	return table->published && members &&
		   bsearch(key_of(table), members, strlen(members) / KEY_LENGTH, KEY_LENGTH, compare_keys);
}

/* Records the published tables; with only_known, just those that are recorded already. */
void
members_record(Server *subscriber, const Tables *tables, bool only_known)
{
	StringInfoData keys;

	initStringInfo(&keys);
	for (const Table *table = tables->items; table < tables->items + tables->count; table++)
	{
		if (only_known ? members_include(subscriber, table) : table->published)
			appendStringInfoString(&keys, key_of(table));
	}
	qsort(keys.data, keys.len / KEY_LENGTH, KEY_LENGTH, compare_keys);
	subscriber->state.members = keys.data;
	state_save(subscriber);
}
