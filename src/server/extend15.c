/*
 * extend15.c
 *	  smgrzeroextend() for PostgreSQL 15, which extends a file only page by page.
 */
#include "postgres.h"

#include <fcntl.h>

#include "common/relpath.h"
#include "storage/fd.h"

#include "compat.h"

#if PG_VERSION_NUM < 160000

/* For fewer pages, later versions too write zeros, which spares the file system. */
#define FEWEST_ALLOCATED 9

/* Gets disk space for blocks that lie in one segment, if that exists. */
static bool
allocate(SMgrRelation rel, ForkNumber fork, BlockNumber first, int count)
{
	bool done = false;
#ifdef HAVE_POSIX_FALLOCATE
	BlockNumber segment = first / RELSEG_SIZE;
	char *path = relpath(rel->smgr_rnode, fork);
	int fd = OpenTransientFile(segment > 0 ? psprintf("%s.%u", path, segment) : path,
							   O_RDWR | PG_BINARY);

	if (fd < 0)
		return false;
	done = posix_fallocate(fd, (off_t) (first % RELSEG_SIZE) * BLCKSZ, (off_t) count * BLCKSZ) == 0;
	(void) CloseTransientFile(fd);
#endif
	return done;
}

/* The server writes the last page at least, which has the file synced and reports a full disk. */
void
syncpool_zero_extend(SMgrRelation rel, ForkNumber fork, BlockNumber first, int count,
					 bool skip_sync)
{
	static PGAlignedBlock zeros;
	BlockNumber last = first + count - 1;

	if (count >= FEWEST_ALLOCATED && first / RELSEG_SIZE == last / RELSEG_SIZE &&
		allocate(rel, fork, first, count))
		first = last;
	for (BlockNumber block = first; block <= last; block++)
		smgrextend(rel, fork, block, zeros.data, skip_sync);
}

#endif
