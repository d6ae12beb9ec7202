/*
 * schema.h
 *	  The differences between the definitions in the two databases.
 */
#ifndef SYNCPOOL_SCHEMA_H
#define SYNCPOOL_SCHEMA_H

#include "check/findings.h"
#include "common/diff.h"

/*
 * From the publisher to this database, without the migration's own publications.
 * Needs the inventory, unless the caller sees what is not published.
 */
extern SyncpoolDifferences syncpool_schema_compare(SyncpoolCheck *check);

#endif /* SYNCPOOL_SCHEMA_H */
