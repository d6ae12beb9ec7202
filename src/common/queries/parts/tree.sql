-- A recursive common table expression: the tables in "asked", and their partitions under their places.
tree AS (
    SELECT i, oid, relkind, relpages, reltoastrelid, relfilenode FROM asked
    UNION ALL
    SELECT p.i, c.* FROM tree p,
    LATERAL (SELECT oid, relkind, relpages, reltoastrelid, relfilenode
             FROM pg_inherits JOIN pg_class ON oid = inhrelid WHERE inhparent = p.oid OFFSET 0) c
    WHERE p.relkind = 'p')
