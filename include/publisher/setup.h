/*
 * setup.h
 *	  The settings of our sessions on the publisher, and how they stay ours.
 */
#ifndef SYNCPOOL_SETUP_H
#define SYNCPOOL_SETUP_H

/*
 * Core's COPY can run a table owner's code: a policy, or an index expression
 * when it is planned.  Whatever that sets, with SET, SET LOCAL or SET ROLE, is
 * undone by rolling back.  So send the first of these once the tables are
 * locked, the second after each such COPY, and end the transaction with ROLLBACK.
 */
#define SYNCPOOL_SAVE_SETTINGS "SAVEPOINT settings"
#define SYNCPOOL_RESTORE_SETTINGS "ROLLBACK TO settings"

/*
 * Wraps a SELECT that may run such code, so that the settings on which output
 * depends are put right before each row.  A COPY in text format must also name
 * its ENCODING, as it looks that up only once.
 */
extern char *syncpool_pin_settings(const char *select);

/* The row that the statements below return first. */
#define SYNCPOOL_SETUP_SHAPE "1 ibbi"
enum
{
	SYNCPOOL_SETUP_PID,
	SYNCPOOL_SETUP_STANDBY,
	SYNCPOOL_SETUP_EXPIRES_SLOTS,
};

/*
 * For connection.c: the statements that set up a session.  Unless pid is 0, they
 * leave the session alone if its backend has another process ID.  The last one
 * fails on platforms that lack the setting.  With "single" there is only the first,
 * and the caller must have emptied search_path.
 */
extern char *syncpool_setup_statements(int version, const char *application_name, int pid,
									   bool single);

/* A condition: does the publisher invalidate replication slots that lie idle? */
#define SYNCPOOL_EXPIRES_SLOTS \
	"coalesce(current_setting('idle_replication_slot_timeout', true), '0') <> '0'"

#endif /* SYNCPOOL_SETUP_H */
