/*
 * finish.c
 *	  The command "finish", which removes the migration at whatever stage it is.
 *
 * A server's state goes last, with its publication, so that a second run finds
 * whatever the first has left.
 */
#include "postgres_fe.h"

#include "cli.h"

/* Without the other server's state, we cannot rule out that it is merely the wrong server. */
static void
check_counterpart(Server *server, const Server *other)
{
	if (server->state.id && !other->state.id && !server->state.finishing &&
		(subscription_enabled(server) ||
		 holds(server, "SELECT active FROM pg_replication_slots WHERE slot_name = %s",
			   literal(server->publication))))
		refuse(psprintf("Check --%s.  If the other database is gone for good, disable the "
						"subscription first.",
						other->label),
			   "the %s is replicating with another %s than this one", server->label, other->label);
}

static void
drop_extension(Server *server)
{
	if (!server->state.own_extension)
		return;
	if (holds(server, "SELECT true FROM pg_subscription WHERE subdbid = " THIS_DATABASE))
		pg_log_info("extension pg_syncpool stays, since the target has other subscriptions");
	else
		run(server, "DROP EXTENSION IF EXISTS pg_syncpool");
}

static void
clean_up(Server *server, bool keep_fence)
{
	char *publication = identifier(server->publication);

	if (!server->state.id)
		return;

	/* From here on no update needs a replica identity for our sake. */
	run(server, "ALTER PUBLICATION %s SET (publish = '')", publication);
	tables_restore_identities(server);
	workers_restore(server);
	drop_extension(server);
	stop_point("identities-restored");

	run(server, "BEGIN");
	constraints_put_back(server);
	if (!keep_fence)
		fence_lift(server);
	run(server, "DROP PUBLICATION %s; COMMIT", publication);
	stop_point("server-cleaned");
}

void
command_finish(Server *source, Server *target)
{
	Server *kept;
	Server *retired;

	state_open(source, target, true);
	if (!source->state.id && !target->state.id)
	{
		printf("There is no migration \"%s\" on either server.\n", source->publication);
		return;
	}
	check_counterpart(source, target);
	check_counterpart(target, source);
	forbid_refusal();

	/* Once one state is gone, the turns no longer tell which server is in use. */
	kept = state_turn(source) > state_turn(target) ? source : target;
	if (source->state.finishing || target->state.finishing)
		kept = strcmp(source->state.finishing ? source->state.finishing : target->state.finishing,
					  "source") == 0 ?
				   source :
				   target;
	retired = kept == source ? target : source;

	for (int i = 0; i < 2; i++)
	{
		Server *server = i == 0 ? kept : retired;

		server->state.finishing = pg_strdup(kept->label);
		if (server->state.id)
			state_save(server);
	}
	stop_point("finishing");

	subscription_drop(target, source);
	subscription_drop(source, target);
	stop_point("unsubscribed");
	clean_up(kept, false);
	clean_up(retired, options.keep_fence);

	printf("Migration \"%s\" is removed.  The current data is on the %s.\n", source->publication,
		   kept->label);
	if (!options.keep_fence && !retired->missing)
		pg_log_warning("the %s accepts connections again, and what is written there stays there",
					   retired->label);
}
