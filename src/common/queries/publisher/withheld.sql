-- The tables of which not every change is sent, and the actions that do reach all rows that pass a
-- filter.  Row filters apply action by action, so those are the actions that all publications have,
-- or one without a filter.  With "origin_none", what the publisher itself subscribes to stays there.
\ir ../setup.psql
\ir variables.psql
\if :{?origin_none} \else \set origin_none true \endif
WITH
\if :since_15
\else
:before_15,
\endif
:chosen_publications,
sent AS (
    SELECT i, bit_and(actions) | coalesce(bit_or(actions) FILTER (WHERE prqual IS NULL), 0) AS actions
    FROM :by_oid c, publications p, LATERAL :coverage v
    WHERE sent_as = c.oid AND EXISTS (SELECT FROM publications WHERE actions <> 15)
    GROUP BY i)
SELECT i, actions, false AS by_origin FROM sent WHERE actions <> 15
\if :origin_none
UNION ALL
SELECT i, 0, true FROM :by_oid c
WHERE coalesce(pg_partition_root(oid), oid) IN (
    SELECT coalesce(pg_partition_root(srrelid), srrelid) FROM pg_subscription_rel)
\endif
ORDER BY by_origin;
