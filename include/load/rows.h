/*
 * rows.h
 *	  Storing the rows of a COPY in a stage.
 */
#ifndef SYNCPOOL_ROWS_H
#define SYNCPOOL_ROWS_H

#include "commands/copy.h"

#include "load/load.h"

/*
 * Does what CopyFrom() does, but stores the rows, frozen, in the load's stage,
 * and records them there as a part.  Returns their number.
 */
extern int64 syncpool_rows_stage(SyncpoolLoad *load, CopyFromState copy, Relation rel);

#endif /* SYNCPOOL_ROWS_H */
