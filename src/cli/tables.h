/*
 * tables.h
 *	  The tables whose rows have to move.
 */
#ifndef SYNCPOOL_CLI_TABLES_H
#define SYNCPOOL_CLI_TABLES_H

#include "cli.h"
#include "common/tables.h"

typedef SyncpoolTable Table;
typedef SyncpoolTables Tables;

#define tables_find syncpool_tables_find

extern Tables *tables_list(Server *server);
extern Tables *tables_shared(Server *server, const Tables *others);
extern bool table_refuses_changes(Server *server, const char *table);

#endif
