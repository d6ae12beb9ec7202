/*
 * fill.h
 *	  COPY into a table that has no pages yet.
 */
#ifndef SYNCPOOL_FILL_H
#define SYNCPOOL_FILL_H

#include "commands/copy.h"

/* CopyFrom(), which for such a table does without a free space map. */
extern uint64 syncpool_copy_from(CopyFromState copy, Relation rel);

#endif /* SYNCPOOL_FILL_H */
