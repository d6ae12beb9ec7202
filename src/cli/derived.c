/*
 * derived.c
 *	  What the receiving server computes from its tables, before writes are
 *	  stopped: materialized views and planner statistics.
 */
#include "postgres_fe.h"

#include "carry.h"

/* Refreshes those that are populated on "from", each after the ones that it reads. */
void
derived_refresh_views(Server *from, Server *to)
{
	PGresult *populated = query(from, "SELECT " RELATION_NAME " FROM " USER_RELATIONS
									  " WHERE relkind = 'm' AND relispopulated");
	PGresult *views;

	if (PQntuples(populated) == 0)
		return;

	/* A view reaches more relations than any view that it reads. */
	views =
		query(to,
			  "WITH RECURSIVE reaches (view, relation) AS ("
			  " SELECT c.oid, c.oid FROM " USER_RELATIONS " WHERE relkind = 'm' AND " RELATION_NAME
			  " = ANY (%s)"
			  " UNION SELECT view, refobjid FROM reaches JOIN pg_rewrite r ON ev_class = relation"
			  " JOIN pg_depend ON classid = r.tableoid AND objid = r.oid"
			  " AND refclassid = 'pg_class'::regclass)"
			  " SELECT view::regclass FROM reaches GROUP BY view ORDER BY count(*), view",
			  column_array(populated, 0));

	for (int row = 0; row < PQntuples(views); row++)
	{
		const char *name = PQgetvalue(views, row, 0);
		PGresult *result;

		/* Its functions may count on what the application's sessions have. */
		pg_log_info("refreshing materialized view %s", name);
		result = attempt(to,
						 "SET LOCAL search_path = DEFAULT; SET LOCAL row_security = DEFAULT;"
						 "REFRESH MATERIALIZED VIEW %s; ANALYZE %s",
						 name, name);
		if (failed(result))
			refuse(psprintf("Mend it on both servers, or empty it on the %s with REFRESH "
							"MATERIALIZED VIEW ... WITH NO DATA.",
							from->db.label),
				   "could not refresh materialized view %s on the %s: %s", name, to->db.label,
				   error_text(to, result));
		PQclear(result);
	}
	PQclear(views);
	PQclear(populated);
}

/* The pool analyzes what it has synced, but not the parents of those tables. */
void
derived_gather_statistics(Server *target)
{
	PGresult *tables =
		query(target, "SELECT c.oid::regclass FROM " USER_RELATIONS
					  " WHERE CASE WHEN relkind NOT IN ('r', 'p') OR c.oid IN (SELECT starelid"
					  "  FROM pg_statistic WHERE stainherit = relhassubclass) THEN false"
					  " WHEN relhassubclass THEN NOT relispartition"
					  " ELSE pg_relation_size(c.oid) > 0 END");

	for (int row = 0; row < PQntuples(tables); row++)
		run(target, "SET LOCAL synchronous_commit = off; ANALYZE %s", PQgetvalue(tables, row, 0));
	PQclear(tables);
}
