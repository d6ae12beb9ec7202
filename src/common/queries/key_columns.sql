-- The columns of the key by which a long copy knows a table's rows, in order, with their base
-- types.  Takes no lock.
\ir setup.psql
\if :{?relid} \else \set relid 1259 \endif
WITH RECURSIVE tree AS (
    SELECT oid, relkind, relreplident, relpersistence FROM pg_class WHERE oid = :'relid'
    UNION ALL
    SELECT c.oid, c.relkind, c.relreplident, c.relpersistence FROM tree p, pg_inherits, pg_class c
    WHERE p.relkind = 'p' AND inhparent = p.oid AND c.oid = inhrelid),
keys AS MATERIALIZED (
    SELECT c.oid, attname, atttypid, atttypmod, attgenerated, attcollation, n
    FROM tree c, LATERAL :key k, unnest(attnums) WITH ORDINALITY u (attnum, n), pg_attribute a
    WHERE (is_identity OR relreplident = 'f') AND attrelid = c.oid AND a.attnum = u.attnum)
SELECT attname,
       CASE WHEN attgenerated <> '' THEN 0 WHEN typtype = 'd' THEN typbasetype ELSE t.oid END AS type,
       CASE WHEN typtype = 'd' THEN typtypmod ELSE atttypmod END AS typmod,
       EXISTS (SELECT FROM tree l WHERE relkind <> 'p' AND relreplident <> 'f'
                 AND l.oid NOT IN (SELECT oid FROM keys WHERE attname = k.attname)) AS missing_in_part,
       EXISTS (SELECT FROM tree WHERE relkind <> 'p' AND relpersistence <> 'p') AS has_unlogged_part,
       EXISTS (SELECT FROM pg_collation WHERE oid = attcollation AND CASE
\if :since_15
                   WHEN collprovider = 'd' THEN
                       (SELECT datcollversion IS DISTINCT FROM pg_database_collation_actual_version(d.oid)
                        FROM pg_database d WHERE datname = current_database() AND datcollversion IS NOT NULL)
\endif
                   WHEN collprovider <> 'd' AND collversion IS NOT NULL
                   THEN collversion IS DISTINCT FROM pg_collation_actual_version(oid) END) AS collation_changed
FROM keys k JOIN pg_type t ON t.oid = atttypid WHERE k.oid = :'relid' ORDER BY n;
