/*
 * origins.h
 *	  How many replication origins the pool may use.
 *
 * All of these need a transaction, and must be called without the pool's lock.
 */
#ifndef SYNCPOOL_ORIGINS_H
#define SYNCPOOL_ORIGINS_H

/* Is there none to spare?  Like the others, this also updates the launcher's count. */
extern bool syncpool_origins_are_short(void);

/* For a worker: raises an error if using this origin would rob an apply worker. */
extern void syncpool_origins_claim(const char *name);

/* For an apply worker: gives the pool a few seconds to free an origin, if it must. */
extern void syncpool_origins_await(Oid subid);

#endif /* SYNCPOOL_ORIGINS_H */
