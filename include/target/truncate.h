/*
 * truncate.h
 *	  TRUNCATE of local tables that others may reference.
 */
#ifndef SYNCPOOL_TRUNCATE_H
#define SYNCPOOL_TRUNCATE_H

#include "nodes/pg_list.h"

/*
 * Empties the tables and their partitions as TRUNCATE ONLY would, but also if
 * other tables have foreign keys to them.  Waits for AccessExclusiveLock.
 */
extern void syncpool_tables_truncate(List *relids, bool restart_sequences, bool as_table_owner);

/* What the server leaves to the callers of ExecuteTruncateGuts().  Needs the table locked. */
extern void syncpool_table_check_truncate(Oid relid);

#endif /* SYNCPOOL_TRUNCATE_H */
