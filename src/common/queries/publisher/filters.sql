-- A row for each publication that sends a table under its own name, with the column list and the row
-- filter.  An index misses rows if its collation has changed, so a filter that uses a collation other
-- than "C" is put in a form for which no index is searched.
\ir ../setup.psql
\ir variables.psql
WITH
\if :since_15
\else
:before_15,
\endif
:chosen_publications
SELECT i, prattrs,
       CASE WHEN prqual::text ~ ':inputcollid (?!0 |950 )'
            THEN 'COALESCE(' || pg_get_expr(prqual, c.oid) || ', false)' ELSE pg_get_expr(prqual, c.oid) END AS filter,
       publishes_stored, actions & 7 <> 7 AS partly
FROM :by_oid c, publications p, LATERAL :coverage v
WHERE sent_as = c.oid AND pg_relation_is_publishable(c.oid);
