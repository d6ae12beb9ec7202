-- The index by which the rows of the table c, a row of pg_class, are found: its replica identity
-- index, or else its primary key.  A deferrable or invalid index is neither.
(SELECT indkey, (indkey::int2[])[0 : indnkeyatts - 1] AS attnums, is_identity
 FROM pg_index, LATERAL (SELECT CASE c.relreplident WHEN 'd' THEN indisprimary
                                     WHEN 'i' THEN indisreplident ELSE false END) x (is_identity)
 WHERE indrelid = c.oid AND indisvalid AND indimmediate AND (is_identity OR indisprimary)
 ORDER BY is_identity DESC LIMIT 1)
