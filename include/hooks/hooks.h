/*
 * hooks.h
 *	  Where the server calls us.
 */
#ifndef SYNCPOOL_HOOKS_H
#define SYNCPOOL_HOOKS_H

/* apply_worker.c */
extern void syncpool_apply_worker_install(void);

/* commands.c */
extern void syncpool_commands_install(void);

#endif /* SYNCPOOL_HOOKS_H */
