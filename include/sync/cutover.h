/*
 * cutover.h
 *	  Steps 4 and 5: bringing a batch's tables up to date, and handing them over.
 */
#ifndef SYNCPOOL_CUTOVER_H
#define SYNCPOOL_CUTOVER_H

#include "sync/catchup.h"

/* Times are in milliseconds. */
typedef struct SyncpoolCutover
{
	SyncpoolCatchup catchup;
	MemoryContext round; /* for one catch-up and one try */
	long hold;			 /* how long the next try may hold up the apply worker */
	long longest_hold;
	long round_trip;
	int tries;	  /* that ended in time, with or without their locks */
	int overruns; /* tries that outlasted the longest hold */
} SyncpoolCutover;

extern void syncpool_cutover_init(SyncpoolCutover *cutover, SyncpoolBatch *batch);

/* Catches up until a try is worthwhile.  Returns false if no table is left to try. */
extern bool syncpool_cutover_catch_up(SyncpoolCutover *cutover);

/* Hands over those tables that it can within the time allowed. */
extern void syncpool_cutover_try(SyncpoolCutover *cutover);

extern void syncpool_cutover_end(SyncpoolCutover *cutover);

#endif /* SYNCPOOL_CUTOVER_H */
