/*
 * objects.c
 *	  Copying large objects, with their OIDs, owners, privileges and comments.
 *
 * An object is compared by a checksum of its contents, and copied if it differs.
 * Once it has been found equal, it is not read again until its row versions change
 * on either server.  lo_get() reads under the transaction's snapshot, so versions,
 * checksums and contents describe the same moment.
 */
#include "postgres_fe.h"

#include "common/hashfn.h"

#include "carry.h"
#include "fence.h"
#include "proof.h"

/* Each is locked on the receiver until its transaction ends. */
#define OBJECTS_PER_TRANSACTION 200
#define MAX_MESSAGE_BYTES (4 * 1024 * 1024)

/* As in carry/object_pieces.sql */
#define PIECE_BYTES 1048576

typedef struct Object
{
	Oid oid;
	int64 version[SIDES]; /* 0 if we cannot tell */
	bool exists[SIDES];
	bool equal;
} Object;

typedef struct Objects
{
	int count;
	int room;
	Object *items; /* in the order of their OIDs */
} Objects;

/* Statements on their way to the receiver, which runs one message while we make the next. */
typedef struct Writer
{
	Server *to;
	StringInfoData sql;
	int objects; /* in the current transaction */
	bool busy;

	/* The objects whose pieces are arriving */
	const SyncpoolResult *described;
	int *rows;
	int count;
	int next;
	const char *grantees; /* that a new object gets by default, or NULL */
} Writer;

static Object *
add_object(Objects *objects, Oid oid)
{
	if (objects->count == objects->room)
	{
		objects->room = Max(64, 2 * objects->room);
		objects->items = pg_realloc(objects->items, objects->room * sizeof(Object));
	}
	objects->items[objects->count] = (Object){oid};
	return &objects->items[objects->count++];
}

static void
receive_version(void *arg, const char *row, int length)
{
	char *next;
	Object *object = add_object(arg, (Oid) strtoul(row, &next, 10));

	object->version[FROM] = strtoll(next, NULL, 10);
}

static int
compare_oids(const void *a, const void *b)
{
	Oid first = ((const Object *) a)->oid;
	Oid second = ((const Object *) b)->oid;

	return (first > second) - (first < second);
}

/* Begins a transaction, and asks for the rows that receive_version() takes. */
static void
ask_versions(Server *server)
{
	char *sees_rows = ask(server, "BEGIN ISOLATION LEVEL REPEATABLE READ;"
								  "SELECT has_table_privilege('pg_largeobject', 'SELECT')");

	send_query(server, psprintf("COPY (%s) TO STDOUT",
								sql_of(server, "carry/object_versions", "sees_rows", sees_rows)));
}

/* Sets carry->objects to the sender's alone, as they are now. */
void
objects_read_sender(Carry *carry)
{
	Objects found = {0};

	ask_versions(carry->from);
	receive_copies(carry->from, receive_version, &found);
	run(carry->from, "COMMIT");
	for (int i = 0; i < found.count; i++)
		found.items[i].exists[FROM] = true;
	carry->objects = found.items;
	carry->nobjects = found.count;
}

/* Of the sender's versions in carry->objects. */
uint64
objects_checksum(const Carry *carry)
{
	uint64 sum = 0;

	for (const Object *known = carry->objects; known < carry->objects + carry->nobjects; known++)
		sum += known->exists[FROM] ? hash_bytes_uint32_extended(known->oid, known->version[FROM]) :
									 0;
	return sum;
}

/* Lists the objects of both servers, under snapshots that it leaves open. */
static Objects
list_objects(const Carry *carry)
{
	Server *servers[] = {carry->from, carry->to};
	Objects lists[SIDES] = {{0}};
	Objects all = {0};
	int next[SIDES] = {0};

	for (int side = 0; side < SIDES; side++)
		ask_versions(servers[side]);
	for (int side = 0; side < SIDES; side++)
		receive_copies(servers[side], receive_version, &lists[side]);

	while (next[FROM] < lists[FROM].count || next[TO] < lists[TO].count)
	{
		Object *object = add_object(&all, PG_UINT32_MAX);
		const Object *known;

		for (int side = 0; side < SIDES; side++)
		{
			if (next[side] < lists[side].count)
				object->oid = Min(object->oid, lists[side].items[next[side]].oid);
		}
		known = carry->nobjects == 0 ?
					NULL :
					bsearch(object, carry->objects, carry->nobjects, sizeof(Object), compare_oids);
		object->equal = known && known->equal;
		for (int side = 0; side < SIDES; side++)
		{
			object->exists[side] = next[side] < lists[side].count &&
								   lists[side].items[next[side]].oid == object->oid;
			if (object->exists[side])
				object->version[side] = lists[side].items[next[side]++].version[FROM];
			object->equal = object->equal && object->version[side] != 0 &&
							object->version[side] == known->version[side];
		}
	}
	pg_free(lists[FROM].items);
	pg_free(lists[TO].items);
	return all;
}

/* The array of the objects that are not known to be equal, and exist on just these sides. */
static char *
suspects(const Objects *objects, bool on_both, bool only_on_sender)
{
	StringInfoData oids;

	initStringInfo(&oids);
	for (const Object *object = objects->items; object < objects->items + objects->count; object++)
	{
		if (!object->equal && object->exists[FROM] &&
			(object->exists[TO] ? on_both : only_on_sender))
			appendStringInfo(&oids, "%s%u", oids.len > 0 ? "," : "", object->oid);
	}
	return psprintf("{%s}", oids.data);
}

static void
finish_message(Writer *writer)
{
	if (writer->busy)
		PQclear(require_success(writer->to, collect_result(writer->to)));
	writer->busy = false;
}

static void
send_message(Writer *writer)
{
	/* These statements are the application's data. */
	if (!writer->busy && writer->to->superuser)
		run(writer->to, "SET log_statement = none; SET log_min_duration_statement = -1");
	finish_message(writer);
	send_query(writer->to, writer->sql.data);
	writer->busy = true;
	resetStringInfo(&writer->sql);
}

static void
end_statement(Writer *writer, bool ends_object)
{
	if (ends_object && ++writer->objects % OBJECTS_PER_TRANSACTION == 0)
		appendStringInfoString(&writer->sql, "COMMIT;" BEGIN_UNFLUSHED);
	if (writer->sql.len > MAX_MESSAGE_BYTES)
		send_message(writer);
}

static void
receive_piece(void *arg, const char *piece, int length)
{
	Writer *writer = arg;
	int row = writer->next < writer->count ? writer->rows[writer->next] : -1;
	Oid oid = (Oid) syncpool_get_int(writer->described, row, "oid");
	char *data;
	long long start = strtoll(piece, &data, 10);
	bool is_last = start + PIECE_BYTES > syncpool_get_int(writer->described, row, "size");

	if (start == 0)
		appendStringInfo(&writer->sql, "SELECT lo_from_bytea(%u, '\\x", oid);
	else
		appendStringInfo(&writer->sql, "SELECT lo_put(%u, %lld, '\\x", oid, start);
	data += strspn(data, "\t");
	appendBinaryStringInfo(&writer->sql, data, (int) strspn(data, "0123456789abcdef"));
	appendStringInfoString(&writer->sql, "');");

	if (is_last && writer->grantees)
		appendStringInfo(&writer->sql, "REVOKE ALL ON LARGE OBJECT %u FROM %s;", oid,
						 writer->grantees);
	if (is_last)
		appendStringInfoString(&writer->sql, syncpool_get(writer->described, row, "definition"));
	writer->next += is_last;
	end_statement(writer, is_last);
}

static void
copy_objects(Server *from, Writer *writer)
{
	StringInfoData oids;
	StringInfoData sizes;

	initStringInfo(&oids);
	initStringInfo(&sizes);
	for (int i = 0; i < writer->count; i++)
	{
		appendStringInfo(&oids, ",%s", syncpool_get(writer->described, writer->rows[i], "oid"));
		appendStringInfo(&sizes, ",%s", syncpool_get(writer->described, writer->rows[i], "size"));
	}
	send_query(from,
			   psprintf("COPY (%s) TO STDOUT",
						sql_of(from, "carry/object_pieces", "oids", psprintf("{%s}", oids.data + 1),
							   "sizes", psprintf("{%s}", sizes.data + 1))));
	receive_copies(from, receive_piece, writer);
}

static bool
agree(SyncpoolResult *const *described, const int *rows, const char *column)
{
	return strcmp(syncpool_get(described[FROM], rows[FROM], column),
				  syncpool_get(described[TO], rows[TO], column)) == 0;
}

/* Whether somebody has written to those of a closed server.  Refuses unless we may undo that. */
static bool
has_stray_writes(const Carry *carry)
{
	Pair pair = {carry->from, carry->to, carry->to->is_source ? carry->from : carry->to};
	SyncpoolFindings findings = {0};
	bool written = history_check_objects(&pair, &findings);

	if (findings.errors == 0 || options.repair)
		return written;
	print_findings(&findings);
	refuse("Run the same command again afterwards.",
		   "copying the large objects would undo those writes");
}

/*
 * The receiver's guard_objects_version() after our writes.  NULL if somebody
 * else has meanwhile made or removed an object, or changed one that we have left alone.
 */
static char *
version_after_copy(Server *to, const Objects *objects)
{
	Objects found = {0};
	int next = 0;
	bool is_ours = true;
	char *version;

	ask_versions(to);
	receive_copies(to, receive_version, &found);
	version = guard_objects_version(to);
	run(to, "COMMIT");
	for (const Object *object = objects->items; object < objects->items + objects->count; object++)
	{
		if (!object->exists[FROM])
			continue;
		is_ours = is_ours && next < found.count && found.items[next].oid == object->oid &&
				  (!object->equal || found.items[next].version[FROM] == object->version[TO]);
		next++;
	}
	pg_free(found.items);
	return is_ours && next == found.count ? version : NULL;
}

/* Makes the receiver's large objects equal to the sender's.  Returns whether any was not. */
bool
carry_large_objects(Carry *carry)
{
	Server *servers[] = {carry->from, carry->to};
	Writer writer = {.to = carry->to};
	SyncpoolResult *described[SIDES];
	int rows[SIDES] = {0};
	Objects objects;
	bool strayed;

	set_activity("copying large objects");
	objects = list_objects(carry);
	strayed = has_stray_writes(carry);
	for (int side = 0; side < SIDES; side++)
		send_query(servers[side], sql_of(servers[side], "large_objects", "oids",
										 suspects(&objects, true, side == FROM), "unread",
										 suspects(&objects, false, side == FROM)));
	for (int side = 0; side < SIDES; side++)
		described[side] = collect_rows(servers[side]);
	writer.grantees = ask(carry->to, "COMMIT; %s", sql_of(carry->to, "carry/object_grantees"));
	writer.described = described[FROM];
	writer.rows = pg_malloc(objects.count * sizeof(int));

	initStringInfo(&writer.sql);
	appendStringInfoString(&writer.sql, BEGIN_UNFLUSHED);
	for (Object *object = objects.items; object < objects.items + objects.count; object++)
	{
		if (object->equal)
			continue;
		if (object->exists[FROM] && object->exists[TO])
		{
			object->equal = agree(described, rows, "checksum") &&
							agree(described, rows, "definition");
			rows[TO]++;
		}
		if (object->exists[FROM] && !object->equal)
			writer.rows[writer.count++] = rows[FROM];
		rows[FROM] += object->exists[FROM];
		if (object->exists[TO] && !object->equal)
		{
			appendStringInfo(&writer.sql, "SELECT lo_unlink(%u);", object->oid);
			end_statement(&writer, true);
		}
	}
	if (writer.count > 0)
		copy_objects(carry->from, &writer);
	if (writer.objects > 0)
	{
		appendStringInfoString(&writer.sql, "COMMIT");
		send_message(&writer);
	}
	run(carry->from, "COMMIT");
	finish_message(&writer);
	if (writer.objects > 0 && carry->to->superuser)
		run(carry->to, "RESET log_statement; RESET log_min_duration_statement");

	/* If we are interrupted before this, our writes cannot be told from stray ones. */
	if (carry->to->state.objects && (strayed || writer.objects > 0))
	{
		char *version = version_after_copy(carry->to, &objects);

		carry->to->state.objects = version ? version : "changed";
		state_save(carry->to);
		if (!version)
			(void) has_stray_writes(carry);
	}

	pg_free(carry->objects);
	carry->objects = objects.items;
	carry->nobjects = objects.count;
	return writer.objects > 0;
}
