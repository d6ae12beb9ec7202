/*
 * hooks.h
 *	  Where the server calls us.
 */
#ifndef SYNCPOOL_HOOKS_H
#define SYNCPOOL_HOOKS_H

#include "nodes/parsenodes.h"

/* commands.c */
extern void syncpool_commands_install(void);

/* strays.c */
extern void syncpool_strays_install(void);

/* truncates.c */
extern void syncpool_truncate_announce(const TruncateStmt *statement, bool done);

/* confine.c */
extern void syncpool_confine_install(void);

/* reuse.c.  The table, or those of the schema, may be losing their names. */
extern void syncpool_reuse_note_table(Oid relid);
extern void syncpool_reuse_note_schema(Oid nspid);

/* Needs the subscription's lock, and what GetSubscriptionRelations() gave before. */
extern void syncpool_reuse_after_refresh(Oid subid, List *before);

#endif /* SYNCPOOL_HOOKS_H */
