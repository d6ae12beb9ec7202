-- Our subscription still asks for every change, as text, from the slot and the publication of its own name.
\ir ../setup.psql
SELECT format('subscription "%s" on the %s may miss changes or garble them, as its %s has been altered',
              subname, :'label', what) AS problem,
       format('Run ALTER SUBSCRIPTION %I SET %s there.', subname, clause) AS hint
FROM pg_subscription, LATERAL (VALUES
    ('publication', subpublications <> ARRAY[subname::text], format('PUBLICATION %I WITH (refresh = false)', subname)),
\if :since_14
    ('format', subbinary, '(binary = false)'),
\endif
\if :since_16
    ('origin', suborigin <> 'any', '(origin = any)'),
\endif
    ('slot', subslotname <> subname, format('(slot_name = %L)', subname))) s (what, is_altered, clause)
WHERE subname = :'subscription' AND subdbid = :this_database AND is_altered;
