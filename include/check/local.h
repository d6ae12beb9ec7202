/*
 * local.h
 *	  Opening local tables and trying users' code, without waiting or harm.
 */
#ifndef SYNCPOOL_LOCAL_H
#define SYNCPOOL_LOCAL_H

#include "utils/relcache.h"

#include "publisher/db.h"

/*
 * Prepares to run code that belongs to the role, as a worker would but harmlessly:
 * as that role, restricted, read-only and with an empty search_path.  That lasts
 * until the end of the subtransaction, so call it under syncpool_check_attempt().
 */
extern void syncpool_enter_sandbox(Oid role);

/* NULL if the relation has been dropped, or is locked, which sets *locked. */
extern Relation syncpool_open_without_waiting(Oid relid, bool *locked);

#endif /* SYNCPOOL_LOCAL_H */
