/*
 * model.h
 *	  The definitions in one database, and the roles and settings that apply to it.
 *
 * The model has what pg_dump and pg_dumpall --globals-only would print, within
 * the scope, in a form that a dump and restore or another version leaves alone.
 * It does not have contents: rows, values of sequences, or large objects.  An
 * extension stands for its objects, apart from their privileges and what has been
 * altered by hand.
 *
 * The queries in queries/model return one row for each object, with these columns:
 *
 *	id			"catalog/OID" or "catalog/OID/column", if other rows refer to it
 *	parent		the id of what it is a part of; the row counts only if that does
 *	kind		one of those in model.c
 *	object		its name, which is unique within the kind; null for a property of the parent
 *	definition	the row does not count if this is null
 *	owner		or null
 *	note		null, or the name of a SyncpoolNote
 */
#ifndef SYNCPOOL_MODEL_H
#define SYNCPOOL_MODEL_H

#include "common/query.h"

/* What an object is or belongs to, as far as callers decide by that. */
typedef enum SyncpoolSubject
{
	SYNCPOOL_OF_SCHEMA, /* all else that a dump of the database has */
	SYNCPOOL_OF_REPLICA_IDENTITY,
	SYNCPOOL_OF_PUBLICATION,
	SYNCPOOL_OF_DATABASE, /* its properties, settings and tablespaces */
	SYNCPOOL_OF_ROLE,	  /* its attributes, memberships, settings and comment */
	SYNCPOOL_OF_PASSWORD
} SyncpoolSubject;

#define SYNCPOOL_KIND_RELATION 0x01
#define SYNCPOOL_KIND_VERBATIM 0x02 /* its definition is no SQL, and is compared byte by byte */
#define SYNCPOOL_KIND_MINOR 0x04	/* it changes the result of no statement */
#define SYNCPOOL_KIND_PROPERTY 0x08 /* an object that lacks it has the default */

typedef struct SyncpoolKind
{
	const char *name;
	int flags;
	SyncpoolSubject subject; /* of an object that has no parent */
} SyncpoolKind;

typedef enum SyncpoolNote
{
	SYNCPOOL_NOTE_NONE,
	SYNCPOOL_NOTE_OPTIONAL,	  /* it is compared only if both sides have it */
	SYNCPOOL_NOTE_INSTALLED,  /* likewise, and only if one of them lacks this note */
	SYNCPOOL_NOTE_UNREADABLE, /* its definition is hidden from us */
	SYNCPOOL_NOTE_CURRENT,	  /* an extension's version or comment, as the server installs it */
	SYNCPOOL_NOTE_UNUSED,	  /* a role that has nothing to do with this database */
	SYNCPOOL_NOTE_CONNECTED	  /* the same, but that we are connected as it */
} SyncpoolNote;

typedef struct SyncpoolObject
{
	const SyncpoolKind *kind;
	const char *name;
	const char *key; /* the name, whichever version has quoted it */
	const char *definition;
	const struct SyncpoolObject *parent;
	SyncpoolNote note;
} SyncpoolObject;

typedef struct SyncpoolModel
{
	int version;
	bool has_pool;			/* pg_syncpool is installed */
	const char *parameters; /* the names of all settings, between spaces; NULL if unknown */
	int count;
	SyncpoolObject **objects; /* in the order of syncpool_object_order() */
} SyncpoolModel;

/*
 * Reads the model, for comparison with that of the other database.
 * The variable "publication", if there is one, names a publication to leave out.
 *
 * It takes several statements, so compare queries/catalog_version.sql from before
 * and after to know that it is consistent.  They wait for tables that are locked
 * exclusively, and keep no lock.
 */
extern SyncpoolModel *syncpool_model_read(SyncpoolDb *db, SyncpoolDb *other);

/* By kind and key. */
extern int syncpool_object_order(const SyncpoolObject *a, const SyncpoolObject *b);

/* NULL if the model has no such object. */
extern const SyncpoolObject *syncpool_model_find(const SyncpoolModel *model, const char *kind,
												 const char *name);

#endif /* SYNCPOOL_MODEL_H */
