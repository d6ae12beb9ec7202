/*
 * names.c
 *	  Notices when the apply worker has two of the publisher's tables under one name.
 *
 * Core maps each of the publisher's relations to the local table of its name, and
 * never removes an entry.  Once a source has been replaced, two entries lead to one
 * local table.  DDL on that table invalidates only the first that core finds, and
 * the other then puts values in the wrong columns.  A new worker has a new map.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "libpq/pqformat.h"
#include "utils/hsearch.h"

#include "apply/worker.h"
#include "base/stop_point.h"
#include "compat.h"

typedef struct NameEntry
{
	uint64 hash; /* of schema and name; a collision costs a restart */
	LogicalRepRelId remoteid;
} NameEntry;

/*
 * Streamed transactions are left out: they come again after a restart, and so
 * could ask for one again and again.
 */
bool
syncpool_apply_name_has_passed(StringInfoData message)
{
	static HTAB *names = NULL;
	LogicalRepRelId remoteid;
	uint64 hash = 0;
	NameEntry *name;
	bool found;

	if (!in_remote_transaction || pq_getmsgbyte(&message) != LOGICAL_REP_MSG_RELATION)
		return false;
	if (names == NULL)
		names = hash_create("syncpool names", 128,
							&(HASHCTL){.keysize = sizeof(uint64), .entrysize = sizeof(NameEntry)},
							HASH_ELEM | HASH_BLOBS);

	remoteid = pq_getmsgint(&message, 4);
	for (int i = 0; i < 2; i++)
	{
		const char *part = pq_getmsgrawstring(&message);

		hash = hash_bytes_extended((const unsigned char *) part, (int) strlen(part), hash);
	}

	name = hash_search(names, &hash, HASH_ENTER, &found);
	found = found && name->remoteid != remoteid;
	name->remoteid = remoteid;
	return found && SYNCPOOL_GUARD("replaced-source");
}
