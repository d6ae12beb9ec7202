-- The tables that a lesser role could make unsafe to plan.  Only a table's owner can add to it what
-- the planner reads.  The reason is that for the case that we cannot look any closer.
\ir ../setup.psql
\ir variables.psql
WITH RECURSIVE asked AS :by_oid, :tree
SELECT DISTINCT i, 'there is no free connection for a look at the table''s indexes' AS reason
FROM tree, LATERAL (SELECT (SELECT relowner FROM pg_class WHERE oid = tree.oid)) o (owner)
WHERE :is_lesser;
