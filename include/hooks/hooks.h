/*
 * hooks.h
 *	  Where the server calls us.
 */
#ifndef SYNCPOOL_HOOKS_H
#define SYNCPOOL_HOOKS_H

#include "nodes/pg_list.h"

/* apply_worker.c */
extern void syncpool_apply_worker_install(void);

/* commands.c */
extern void syncpool_commands_install(void);

/* OIDs of this database's subscriptions, in order.  Needs a transaction. */
extern List *syncpool_database_subscriptions(void);

#endif /* SYNCPOOL_HOOKS_H */
