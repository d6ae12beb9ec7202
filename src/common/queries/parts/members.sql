-- The objects of the application's extensions.  A catalog row has been written after the extension's
-- scripts if its xmin is younger than "extension_age".
--
-- An object "is_native" if it became a member in the command that created it.  pg_upgrade adds each
-- by a command of its own, after which ages tell nothing, and "extension_age" is null.
(WITH members AS MATERIALIZED (
     SELECT classid, objid, d.xmin, extname, extversion, age(e.xmin),
            EXISTS (SELECT FROM pg_depend o WHERE (o.classid, o.objid) = (d.classid, d.objid)
                      AND o.deptype <> 'e' AND o.xmin = d.xmin AND o.cmin = d.cmin) AS is_native
     FROM pg_extension e JOIN pg_depend d ON (refclassid, refobjid, deptype) = (e.tableoid, e.oid, 'e')
     WHERE e.oid IN (SELECT oid FROM :extensions x) AND objid >= 16384)
 SELECT *, extname || ' ' || extversion AS extension,
        CASE WHEN bool_or(is_native) OVER (PARTITION BY extname) THEN age END AS extension_age
 FROM members)
