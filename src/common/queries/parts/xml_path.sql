-- Where the column a, a row of pg_attribute, holds XML: '' as its value, '[]' as the elements of
-- an xml[], and anything else deeper down.  Null if nowhere.  Printing XML drops a declaration,
-- which a cast to text keeps.
(WITH RECURSIVE parts (type, path) AS (
     SELECT a.atttypid, '' WHERE a.atttypid IN ('xml'::regtype, 'xml[]'::regtype) OR a.atttypid >= 10000
     UNION
     SELECT part, path || step
     FROM parts, LATERAL (SELECT * FROM pg_type WHERE oid = type OFFSET 0) t,
          LATERAL (SELECT typbasetype, CASE path WHEN '' THEN '' ELSE '.' END WHERE typtype = 'd'
                   UNION ALL SELECT typelem, '[]' WHERE typelem <> 0 AND typlen = -1
                   UNION ALL SELECT atttypid, '.' FROM pg_attribute
                             WHERE attrelid = typrelid AND attnum > 0 AND NOT attisdropped) p (part, step))
 SELECT max(path) FROM parts WHERE type = 'xml'::regtype)
