-- The objects of the application's extensions.  See is_by_hand.sql for the two ages.
-- They are cast to be unsigned, since a frozen row keeps its xmin and can be older than 2^31.
--
-- An object "is_native" if it became a member in the command that created it.  pg_upgrade adds each
-- by a command of its own, after which ages tell nothing, and are null.  "moved" is the transaction
-- of the last SET SCHEMA, which has rewritten the rows of all members.
(WITH members AS MATERIALIZED (
     SELECT classid, objid, d.xmin, d.cmin, e.oid AS extension_oid, extname, extversion, age(e.xmin)::oid AS age,
            (SELECT n.xmin FROM pg_depend n WHERE extrelocatable
             AND (n.classid, n.objid, n.refclassid) = (e.tableoid, e.oid, 'pg_namespace'::regclass)) AS placed,
            EXISTS (SELECT FROM pg_depend o WHERE (o.classid, o.objid) = (d.classid, d.objid)
                      AND o.deptype <> 'e' AND o.xmin = d.xmin AND o.cmin = d.cmin) AS is_native
     FROM pg_extension e JOIN pg_depend d ON (refclassid, refobjid, deptype) = (e.tableoid, e.oid, 'e')
     WHERE e.oid IN (SELECT oid FROM :extensions x) AND objid >= 16384)
 SELECT *, extname || ' ' || extversion AS extension,
        CASE WHEN bool_or(is_native OR age(xmin)::oid > age) OVER w THEN age END AS extension_age,
        max(age(xmin)::oid) FILTER (WHERE is_native) OVER w AS installation_age,
        CASE WHEN age(placed)::oid < max(age(xmin)::oid) OVER w THEN placed END AS moved
 FROM members WINDOW w AS (PARTITION BY extname))
