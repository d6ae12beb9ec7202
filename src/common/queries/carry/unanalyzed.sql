-- The relations that have rows or children, and no statistics of that kind.
\ir ../setup.psql
SELECT name FROM :relations r
WHERE CASE WHEN relkind NOT IN ('r', 'p', 'm') OR NOT relispopulated THEN false
           WHEN (SELECT true FROM pg_statistic
                 WHERE (starelid, stainherit) = (r.oid, relhassubclass) LIMIT 1) THEN false
           WHEN relhassubclass THEN NOT relispartition
           ELSE pg_relation_size(oid) > 0 END;
