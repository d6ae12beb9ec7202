-- Whether the catalog row "o", which concerns the row "m" of members.sql, was not written by the
-- extension's scripts.  It is younger than the last ALTER EXTENSION, or else the first thing that its
-- transaction wrote, whereas a script runs after the row in pg_extension has been written.
(age(o.xmin)::oid < m.extension_age
 OR o.cmin::text = '0' AND age(o.xmin)::oid < m.installation_age AND age(o.xmin)::oid <> m.extension_age
    AND (o.xmin = m.moved) IS NOT TRUE)
