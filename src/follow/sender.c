/*
 * sender.c
 *	  Keeps a WAL sender from crashing the subscriber of the way back.
 *
 * From 18 on, decoding discards a large transaction that has aborted already, and
 * by mistake marks its subtransactions as streamed.  pgoutput then sends STREAM
 * ABORT for them, even if streaming is off.  An apply worker that has never seen a
 * streamed transaction crashes its server on that, again after each restart.  Ours
 * ignore the message, but the old server has no extension.  So the WAL sender leaves
 * it out until it has sent a STREAM START.
 */
#include "postgres.h"

#include "libpq/auth.h"
#include "libpq/libpq.h"
#include "replication/logicalproto.h"
#include "replication/slot.h"
#include "replication/walsender.h"

#include "follow/follow.h"

/* A message of the plugin follows a letter, two positions and a time. */
#define PLUGIN_OFFSET (1 + 3 * sizeof(int64))

static ClientAuthentication_hook_type previous_hook;
static const PQcommMethods *core_methods;
static PQcommMethods our_methods;
static bool has_streamed;

static void
put_message(char type, const char *data, size_t length)
{
	if (type == 'd' && length > PLUGIN_OFFSET && data[0] == 'w' && MyReplicationSlot &&
		strcmp(NameStr(MyReplicationSlot->data.plugin), "pgoutput") == 0)
	{
		has_streamed |= data[PLUGIN_OFFSET] == LOGICAL_REP_MSG_STREAM_START;
		if (data[PLUGIN_OFFSET] == LOGICAL_REP_MSG_STREAM_ABORT && !has_streamed)
			return;
	}
	core_methods->putmessage_noblock(type, data, length);
}

static void
authenticated(Port *port, int status)
{
	if (previous_hook)
		previous_hook(port, status);
	if (!am_db_walsender)
		return;
	core_methods = PqCommMethods;
	our_methods = *core_methods;
	our_methods.putmessage_noblock = put_message;
	PqCommMethods = &our_methods;
}

void
syncpool_sender_install(void)
{
	previous_hook = ClientAuthentication_hook;
	if (PG_VERSION_NUM >= 180000)
		ClientAuthentication_hook = authenticated;
}
