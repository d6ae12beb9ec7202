-- Changes with this server's end of the stream: its subscription if that is enabled, which
-- skipping a transaction alters too, and otherwise its publication.  Only a superuser may
-- name a subscription's xmin, but ts_stat() takes a query as text.
(SELECT coalesce(
     (SELECT word FROM ts_stat(CASE WHEN has_table_privilege('pg_subscription', 'SELECT') THEN
         format('SELECT array_to_tsvector(ARRAY[xmin::text]) FROM pg_subscription
                 WHERE subname = %L AND subdbid = %s AND subenabled', :'subscription', :this_database) END)),
     (SELECT xmin::text FROM pg_publication WHERE pubname = :'publication')))
