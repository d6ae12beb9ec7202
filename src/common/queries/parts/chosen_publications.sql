-- A common table expression for the publications in the array "publications".  The bits of
-- "actions" are the SYNCPOOL_PUBLISHES_* of include/publisher/inventory.h.
publications AS MATERIALIZED (
    SELECT oid AS pubid, xmin AS version, pubname, puballtables, (j -> 'pubviaroot')::bool IS TRUE AS via_root,
           pubinsert::int + 2 * pubupdate::int + 4 * pubdelete::int + 8 * pubtruncate::int AS actions,
           (j ->> 'pubgencols' = 's') IS TRUE AS publishes_stored
    FROM pg_publication p, to_jsonb(p) j WHERE pubname::text = ANY (:'publications'::text[]))
