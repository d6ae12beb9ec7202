/*
 * writes.h
 *	  The transactions of local sessions that wrote to a closed database.
 */
#ifndef SYNCPOOL_WRITES_H
#define SYNCPOOL_WRITES_H

/* Rows are only ever added, so that their number tells whether there has been another write. */
extern void syncpool_write_record_add(Oid subid, Oid relid);
extern void syncpool_write_records_delete(Oid subid);

#endif /* SYNCPOOL_WRITES_H */
