-- The extension's verdict on those of these tables that are ready.
\ir ../setup.psql
\if :{?tables} \else \set tables '{}' \endif
WITH ready AS MATERIALIZED (
    SELECT name COLLATE "C", srrelid FROM unnest(:'tables'::text[]) name
    JOIN pg_subscription_rel ON srrelid = to_regclass(name) AND srsubstate = 'r'
    WHERE srsubid = (SELECT oid FROM pg_subscription
                     WHERE subname = :'subscription' AND subdbid = :this_database))
SELECT name, result, detail
FROM (SELECT array_agg(srrelid::regclass) FROM ready HAVING count(*) > 0) t (tables),
     syncpool.verify(:'subscription', VARIADIC tables)
JOIN ready ON srrelid = relid
ORDER BY 1;
