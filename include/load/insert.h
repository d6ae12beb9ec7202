/*
 * insert.h
 *	  Inserting the rows of a COPY into the table itself.
 */
#ifndef SYNCPOOL_INSERT_H
#define SYNCPOOL_INSERT_H

#include "commands/copy.h"

#include "load/load.h"

/* Are the table and its partitions all heaps on which no trigger fires? */
extern bool syncpool_insert_suits(Relation rel);

/* Does what CopyFrom() does, for such a table.  Returns the number of rows. */
extern int64 syncpool_rows_insert(const SyncpoolLoad *load, CopyFromState copy, Relation rel);

#endif /* SYNCPOOL_INSERT_H */
