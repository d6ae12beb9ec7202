/*
 * relay.c
 *		Make a loopback connection behave like a long or narrow link.
 *
 *		relay TARGET_PORT ROUND_TRIP_MS BYTES_PER_SECOND COUNTER_FILE
 *
 * Listens on a free loopback port, prints that port, and forwards each
 * connection to the target port on loopback.  The rate applies to each
 * connection and direction; 0 is unlimited.  Each direction has a process of
 * its own, which sleeps until data arrives or falls due.  All bytes
 * forwarded are added to the 64-bit number in the counter file.
 */
#include <arpa/inet.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

/* What may be in flight in one direction, like a TCP window. */
#define WINDOW_BYTES (4 * 1024 * 1024)
#define WINDOW_CHUNKS 8192
#define CHUNK_BYTES (64 * 1024)

typedef struct Chunk
{
	double due;
	size_t start;
	size_t length;
} Chunk;

/* One direction.  Both arrays are rings, and the counters only grow. */
typedef struct Link
{
	char data[WINDOW_BYTES];
	size_t bytes_in;
	size_t bytes_out;
	Chunk chunks[WINDOW_CHUNKS];
	size_t chunks_in;
	size_t chunks_out;
	double busy_until; /* when the last byte read will have been sent */
} Link;

static double one_way_delay;
static double bytes_per_second;
static atomic_ullong *counter;

static void
fail(const char *what)
{
	perror(what);
	exit(1);
}

static double
now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return (double) time.tv_sec + (double) time.tv_nsec / 1e9;
}

static bool
link_has_room(const Link *link)
{
	return link->chunks_in - link->chunks_out < WINDOW_CHUNKS &&
		   link->bytes_in - link->bytes_out <= WINDOW_BYTES - CHUNK_BYTES;
}

/* Read one chunk and schedule it.  Returns false at the end of the input. */
static bool
link_receive(Link *link, int from)
{
	size_t start = link->bytes_in % WINDOW_BYTES;
	size_t room = WINDOW_BYTES - start;
	ssize_t length = read(from, link->data + start, room < CHUNK_BYTES ? room : CHUNK_BYTES);
	double arrived = now();

	if (length <= 0)
		return false;
	if (link->busy_until < arrived)
		link->busy_until = arrived;
	if (bytes_per_second > 0)
		link->busy_until += (double) length / bytes_per_second;

	link->chunks[link->chunks_in++ % WINDOW_CHUNKS] = (Chunk){link->busy_until + one_way_delay,
															  start, length};
	link->bytes_in += length;
	return true;
}

/* Write the chunks that are due.  Returns the seconds until the next, or -1. */
static double
link_deliver(Link *link, int to)
{
	for (; link->chunks_out < link->chunks_in; link->chunks_out++)
	{
		const Chunk *chunk = &link->chunks[link->chunks_out % WINDOW_CHUNKS];
		double early = chunk->due - now();

		if (early > 0)
			return early;

		/* A blocking write is short only if the receiver has gone. */
		if (write(to, link->data + chunk->start, chunk->length) != (ssize_t) chunk->length)
			exit(0);
		link->bytes_out += chunk->length;
		*counter += chunk->length;
	}
	return -1;
}

static void
forward(int from, int to)
{
	static Link link;
	bool open = true;
	double wait;
	int on = 1;

	setsockopt(to, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
	while ((wait = link_deliver(&link, to)) >= 0 || open)
	{
		struct pollfd input = {open && link_has_room(&link) ? from : -1, POLLIN, 0};
		struct timespec timeout = {(time_t) wait, (long) (wait * 1e9) % 1000000000};

		if (ppoll(&input, 1, wait >= 0 ? &timeout : NULL, NULL) > 0)
			open = link_receive(&link, from);
	}
	shutdown(to, SHUT_WR);
}

static struct sockaddr_in
loopback(int port)
{
	return (struct sockaddr_in){.sin_family = AF_INET,
								.sin_port = htons(port),
								.sin_addr = {htonl(INADDR_LOOPBACK)}};
}

static void
serve(int client, int target_port)
{
	struct sockaddr_in address = loopback(target_port);
	int server = socket(AF_INET, SOCK_STREAM, 0);
	pid_t child;

	if (server < 0 || connect(server, (struct sockaddr *) &address, sizeof(address)) < 0)
		fail("could not connect to the target");
	child = fork();
	if (child < 0)
		fail("could not fork");
	if (child == 0)
		forward(client, server);
	else
		forward(server, client);
}

int
main(int argc, char **argv)
{
	struct sockaddr_in address = loopback(0);
	socklen_t size = sizeof(address);
	int listener;

	if (argc != 5)
	{
		fprintf(stderr, "usage: relay TARGET_PORT ROUND_TRIP_MS BYTES_PER_SECOND COUNTER_FILE\n");
		return 2;
	}
	one_way_delay = atof(argv[2]) / 2000;
	bytes_per_second = atof(argv[3]);
	counter = mmap(NULL, sizeof(*counter), PROT_READ | PROT_WRITE, MAP_SHARED,
				   open(argv[4], O_RDWR), 0);
	if (counter == MAP_FAILED)
		fail("could not map the counter file");
	signal(SIGCHLD, SIG_IGN);
	signal(SIGPIPE, SIG_IGN);

	listener = socket(AF_INET, SOCK_STREAM, 0);
	if (listener < 0 || bind(listener, (struct sockaddr *) &address, size) < 0 ||
		listen(listener, SOMAXCONN) < 0 ||
		getsockname(listener, (struct sockaddr *) &address, &size) < 0)
		fail("could not listen");
	printf("%d\n", ntohs(address.sin_port));
	fflush(stdout);

	for (;;)
	{
		int client = accept(listener, NULL, NULL);

		if (client < 0)
			fail("could not accept a connection");
		if (fork() == 0)
		{
			close(listener);
			serve(client, atoi(argv[1]));
			return 0;
		}
		close(client);
	}
}
