/*
 * snapshot.c
 *	  Which of the publisher's transactions a snapshot of it can see.
 */
#include "postgres.h"

#include "access/transam.h"
#include "utils/builtins.h"

#include "publisher/snapshot.h"

/* Reads a 64-bit transaction ID and its delimiter, and drops the epoch. */
static TransactionId
parse_xid(const char **next, char delimiter, const char *text)
{
	char *end;
	TransactionId xid = (TransactionId) strtou64(*next, &end, 10);

	if (end == *next || (*end != delimiter && !(delimiter == ',' && *end == '\0')))
		ereport(ERROR, errcode(ERRCODE_PROTOCOL_VIOLATION),
				errmsg("invalid snapshot \"%s\" from the publisher", text));
	*next = *end ? end + 1 : end;
	return xid;
}

SyncpoolSnapshot *
syncpool_snapshot_parse(const char *text)
{
	SyncpoolSnapshot *snapshot = palloc0(offsetof(SyncpoolSnapshot, running) +
										 (strlen(text) / 2 + 1) * sizeof(TransactionId));
	const char *next = text;

	/* xmin says nothing that the list does not. */
	(void) parse_xid(&next, ':', text);
	snapshot->xmax = parse_xid(&next, ':', text);
	while (*next)
		snapshot->running[snapshot->nrunning++] = parse_xid(&next, ',', text);

	qsort(snapshot->running, snapshot->nrunning, sizeof(TransactionId), xidComparator);
	return snapshot;
}

bool
syncpool_snapshot_sees(const SyncpoolSnapshot *snapshot, TransactionId xid)
{
	return TransactionIdPrecedes(xid, snapshot->xmax) &&
		   bsearch(&xid, snapshot->running, snapshot->nrunning, sizeof(TransactionId),
				   xidComparator) == NULL;
}
