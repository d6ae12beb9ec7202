/*
 * presort.h
 *	  Feeding a B-tree build its entries in order.
 */
#ifndef SYNCPOOL_PRESORT_H
#define SYNCPOOL_PRESORT_H

#include "nodes/execnodes.h"

/*
 * Does what index_build() does, faster for a B-tree on common types.  It uses up
 * to maintenance_work_mem in all, and may lower that setting until the caller's
 * GUC nesting level ends.  The heap must have ShareLock, and no updated rows.
 */
extern void syncpool_presorted_build(Relation heap, Relation index, IndexInfo *info);

#endif /* SYNCPOOL_PRESORT_H */
