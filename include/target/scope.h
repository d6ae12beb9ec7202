/*
 * scope.h
 *	  Keeps what one table's triggers do to the session from the next table.
 */
#ifndef SYNCPOOL_SCOPE_H
#define SYNCPOOL_SCOPE_H

/*
 * Between these, user code may run on a table's behalf.  Leaving undoes its
 * settings and role and, if asked, all else that a session can accumulate.
 */
typedef struct SyncpoolScope
{
	int guc_level;
	Oid userid;
	int security_context;
} SyncpoolScope;

extern void syncpool_scope_enter(SyncpoolScope *scope);
extern void syncpool_scope_leave(const SyncpoolScope *scope, bool thoroughly);

/* That last part on its own, for after an error. */
extern void syncpool_scope_discard(void);

#endif /* SYNCPOOL_SCOPE_H */
