-- How a publication p covers the table c, as in listings.sql: one row, or none if it does not.
--
-- These are the rules of pg_get_publication_tables().  That function cannot serve: it expands whole
-- publications, goes by the present catalog and not by our snapshot, and from 16 on waits for the
-- lock of every table.  A publication that publishes via the root sends a table as its topmost
-- ancestor that is included.  Any other sends no partitioned table, and sent_as is then null.  A
-- column list or row filter counts only on the table that c is sent as, and only if the publication
-- does not include that one's schema.
(SELECT CASE WHEN p.via_root THEN ancestor WHEN c.relkind <> 'p' THEN c.oid END AS sent_as,
        CASE WHEN p.via_root THEN height ELSE 0 END AS height, prattrs, prqual
 FROM (SELECT * FROM :listings l ORDER BY CASE WHEN p.via_root THEN -height ELSE height END LIMIT 1) l
 LEFT JOIN LATERAL (SELECT prattrs, prqual FROM pg_publication_rel
                    WHERE oid = by_table AND by_schema IS NULL AND (p.via_root OR height = 0)
                    OFFSET 0) r ON true)
