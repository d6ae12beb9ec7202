-- The values of the sequences with these OIDs, in that order.  They are null for one that is gone
-- or that we may not read.  Each stays locked until the transaction ends, so ask for a few hundred.
--
-- Before 18 no function tells a value that has not been used.  ts_stat() takes a query as text.
\ir setup.psql
\if :{?oids} \else \set oids {} \endif
SELECT s.oid, coalesce(called, other.last_value) AS last_value,
       called IS NOT NULL OR other.is_called AS is_called
FROM unnest(:'oids'::oid[]) WITH ORDINALITY s (oid, position),
     LATERAL (SELECT CASE WHEN has_sequence_privilege(s.oid, 'SELECT, USAGE')
                          THEN pg_sequence_last_value(s.oid) END OFFSET 0) c (called)
LEFT JOIN LATERAL (
\if :since_18
    SELECT * FROM pg_get_sequence_data(CASE WHEN called IS NULL AND has_sequence_privilege(s.oid, 'SELECT')
                                            THEN s.oid END)
\else
    SELECT substr(word, 2)::bigint, left(word, 1)::bool
    FROM ts_stat(CASE WHEN called IS NULL AND has_sequence_privilege(s.oid, 'SELECT') THEN
        (SELECT 'SELECT array_to_tsvector(ARRAY[concat(is_called, last_value)]) FROM ' || oid::regclass
         FROM pg_class WHERE oid = s.oid AND has_schema_privilege(relnamespace, 'USAGE')) END)
\endif
    ) other (last_value, is_called) ON true
ORDER BY position;
