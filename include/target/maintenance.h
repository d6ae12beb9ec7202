/*
 * maintenance.h
 *	  VACUUM and ANALYZE of local tables.
 */
#ifndef SYNCPOOL_MAINTENANCE_H
#define SYNCPOOL_MAINTENANCE_H

/* These two run transactions of their own, and pass over a locked table. */
extern void syncpool_table_reclaim(Oid relid);
extern void syncpool_table_analyze(Oid relid);

#endif /* SYNCPOOL_MAINTENANCE_H */
