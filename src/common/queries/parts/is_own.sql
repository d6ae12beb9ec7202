-- Did a user create the catalog row o, and not initdb, an extension or another object?
(o.oid >= 16384
 AND (SELECT true FROM pg_depend
      WHERE classid = o.tableoid AND objid = o.oid AND objsubid = 0 AND deptype IN ('e', 'i')
      LIMIT 1) IS NULL)
