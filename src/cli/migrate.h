/*
 * migrate.h
 *	  The steps of check and migrate.
 */
#ifndef SYNCPOOL_CLI_MIGRATE_H
#define SYNCPOOL_CLI_MIGRATE_H

#include "common/rules.h"

#include "tables.h"

/* pg_dump's archive of the source's schema, and which parts of it to restore. */
typedef struct Dump Dump;
typedef struct Plan Plan;

/* scope.c */
extern void apply_rules(Server *from, Server *to, int occasions, SyncpoolFindings *findings);
extern bool has_error(const SyncpoolFindings *findings, const char *code);
extern void scope_choose(Server *source, Server *target);

/* dump.c, schema.c */
extern char *catalog_version(Server *server);
extern void dump_begin(Server *source, Server *target);
extern Dump *dump_take(Server *source, Server *target, SyncpoolFindings *findings);
extern void confine_functions(Server *target);
extern void schema_amend_dump(Server *source, Dump *dump);
extern Plan *schema_plan(Dump *dump, Server *source, Server *target);
extern bool schema_has_work(const Plan *plan);
extern void schema_restore(const Plan *plan, Server *target);
extern void schema_complete(const Plan *plan, Server *source, Server *target);

/* rehearsal.c */
extern void rehearse_migration(Dump *dump, Server *source, Server *target, const Tables *tables,
							   SyncpoolFindings *findings);

/* computed.c */
extern void computed_check(Server *source, Server *target, SyncpoolFindings *findings);
extern bool computed_resync(Server *source, Server *target, const Tables *tables);

/* preflight.c */
extern void open_states(Server *source, Server *target, bool lock);
extern Dump *preflight(Server *source, Server *target, const Tables *tables);

/* readiness.c */
extern void readiness_check(Server *from, Server *to, bool forward, const Tables *tables,
							SyncpoolFindings *findings);
extern void readiness_check_tables(Server *to, bool forward, const Tables *tables,
								   SyncpoolFindings *findings);
extern void readiness_check_way_back(Server *from, Server *to, SyncpoolFindings *findings);

/* progress.c */
extern char *progress_line(Server *target, bool with_bar);
extern void progress_follow(Server *source, Server *target);

#endif
