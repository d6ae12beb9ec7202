/*
 * move.h
 *	  The state of a switchover or a rollback.
 */
#ifndef SYNCPOOL_CLI_MOVE_H
#define SYNCPOOL_CLI_MOVE_H

#include "carry.h"
#include "fence.h"
#include "proof.h"

/* One database's part in it. */
typedef struct Move
{
	Pair pair;
	bool done; /* its commit point has been passed */

	/* Set by prepare.c */
	bool proven;
	Versions versions; /* of the definitions that were found equal */
	bool compared;	   /* the contents have been, once */
	char *unpark;	   /* statements for the commit point */
	Carry carry;
	char *spare_slot; /* for the way back: a temporary one, as a literal */
	bool follow_back; /* the way back is to follow schema changes */
	Server *spare;	  /* a second connection to "from" */

	Quiet quiet;
} Move;

/* prepare.c */
extern double prepare_moves(Move *moves, int count);
extern bool is_proof_current(Move *move);
extern void advance_way_back(Move *move);
extern void confirm_synchronous_commit(Server *server);

/* hooks.c.  False if the hook failed, which it has then reported. */
extern bool run_hook(const char *option, const char *command, const Migration *migrations,
					 int count);

#endif
