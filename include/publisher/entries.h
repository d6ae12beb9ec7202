/*
 * entries.h
 *	  Reading the lists in a table's definition, which fingerprints and marks store.
 *
 * A list is a string of entries separated by spaces, whose fields are separated by
 * colons.  An entry is a pointer into the list.  A field that it lacks is empty.
 */
#ifndef SYNCPOOL_ENTRIES_H
#define SYNCPOOL_ENTRIES_H

/* The fields of an entry in a list of columns.  Those are in order of their numbers. */
enum
{
	SYNCPOOL_COLUMN_NUMBER,
	SYNCPOOL_COLUMN_NAME, /* in hex */
	SYNCPOOL_COLUMN_XMIN,
	SYNCPOOL_COLUMN_TYPE,
	SYNCPOOL_COLUMN_GENERATED
};

/* Likewise in a list of a table and its partitions, which are in order of their OIDs. */
enum
{
	SYNCPOOL_MEMBER_OID,
	SYNCPOOL_MEMBER_FILE,
	SYNCPOOL_MEMBER_JOINED, /* the xmin of its row in pg_inherits */
	SYNCPOOL_MEMBER_TOAST,
	SYNCPOOL_MEMBER_PERSISTENCE
};

/* After the last entry, this returns the end of the list. */
extern const char *syncpool_entry_next(const char *entry);
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define syncpool_foreach_entry(entry, list) \
	for (const char *entry = (list); *entry; entry = syncpool_entry_next(entry))
/* NOLINTEND(bugprone-macro-parentheses) */

extern char *syncpool_entry_field(const char *entry, int field);

/* A field that is an OID or an xid; 0 if it is empty. */
extern Oid syncpool_entry_oid(const char *entry, int field);

extern bool syncpool_entries_differ(const char *a, const char *b, int field);

/*
 * Moves *list, which is in order of its first fields, on to the entry with this one.
 * If there is none it returns false, and *list can still be searched for a greater.
 */
extern bool syncpool_entry_seek(const char **list, Oid first);

/* The first entry with this value in the field, or NULL. */
extern const char *syncpool_entry_find(const char *list, int field, const char *value);

/* The line with this number, from 0, of a text that has a list on each; empty if there is none. */
extern char *syncpool_entries_line(const char *text, int number);

/* A name in the form of SYNCPOOL_COLUMN_NAME. */
extern char *syncpool_name_in_hex(const char *name);

#endif /* SYNCPOOL_ENTRIES_H */
