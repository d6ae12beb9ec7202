-- What the migration leaves out.  kind is schema, table, table-data, extension,
-- role or tablespaces; schema and name are regular expressions.
(SELECT * FROM json_to_recordset(:'scope')
     AS (kind text, pattern text, schema text, name text, qualified bool))
