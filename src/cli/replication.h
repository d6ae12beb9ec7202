/*
 * replication.h
 *	  Replication from the server in use to the other.
 */
#ifndef SYNCPOOL_CLI_REPLICATION_H
#define SYNCPOOL_CLI_REPLICATION_H

#include "tables.h"

/* publish.c */
typedef struct TableChange
{
	const char *name; /* quoted */
	const char *sql;
	bool in_list; /* it differs from the previous one only in "ONLY name", which ends it */
} TableChange;

extern void change_tables(Server *server, const TableChange *changes, int count, const char *mode,
						  double until);
extern void publish_note_identities(Server *server, Json entries);
extern void publish_give_identities(Server *server, const Tables *tables);
extern void publish_restore_identities(Server *server);
extern void publish_tables(Server *server, Tables *tables);
extern const char *own_schema_sql(Server *server);
extern void own_schema_create(Server *server);

/* subscription.c */
extern bool subscription_exists(Server *server);
extern bool subscription_enabled(Server *server);
extern void subscription_check_route(Server *subscriber, Server *publisher,
									 SyncpoolFindings *findings);
extern void subscription_create(Server *subscriber, Server *publisher, bool copy_data);
extern void subscription_create_for(Server *subscriber, Server *publisher, const Tables *tables);
extern bool subscription_is_current(Server *subscriber, const Tables *tables);
extern void subscription_await(Server *server);
extern void subscription_redirect(Server *subscriber, Server *publisher);
extern void subscription_retire(Server *subscriber, Server *publisher);
extern void subscription_discard(Server *server);
extern void subscription_drop(Server *subscriber, Server *publisher);
extern bool slot_exists(Server *server);

/* members.c */
extern bool members_include(const Server *subscriber, const Table *table);
extern void members_record(Server *subscriber, const Tables *tables, bool only_known);

/* park.c */
typedef enum Parked
{
	PARKED_FOR_COPY = 0x1,	 /* NOT VALID constraints of tables, and most domains' NOT NULL */
	PARKED_FOR_STREAM = 0x2, /* all the rest */
	PARKED_ALL = 0x3
} Parked;

extern void park_install(Server *server);
extern void park(Server *from, Server *to, Parked which);
extern char *unpark_sql(Server *from, Server *to, Parked which, SimpleStringList *names);
extern char *unpark_checks_sql(Server *server, SimpleStringList *names);
extern char *park_replay_sql(Server *server);
extern void unpark_alone(Server *server);
extern void unpark_after_copy(Server *from, Server *to);
extern char *park_constraints_briefly(Server *server);

#endif
