-- Changes whenever this server's end of the stream may have passed over or altered a change.
--
-- For the sender that is its publication.  The receiver's apply worker holds the slot and the origin,
-- so nobody can advance or replace them while it lives, and it outlives no restart or failover of either
-- server.  Only SKIP leaves it running, and that alters the subscription.  Only a superuser may name a
-- subscription's xmin, but ts_stat() takes a query as text.  A replica trigger (see guard_ddl.sql),
-- an event trigger and two settings that a reload can change make the worker store other values.
(SELECT coalesce(
     (SELECT concat_ws(' ', pg_postmaster_start_time(),
                 coalesce((SELECT min(concat_ws(' ', w.pid, backend_start))
                           FROM pg_stat_subscription w, pg_stat_get_activity(w.pid)
                           WHERE (w.subname, datid) = (s.subname, s.subdbid) AND relid IS NULL
                             AND received_lsn IS NOT NULL), now()::text),
                 (SELECT word FROM ts_stat(CASE WHEN has_table_privilege('pg_subscription', 'SELECT') THEN
                      format('SELECT array_to_tsvector(ARRAY[xmin::text]) FROM pg_subscription
                              WHERE subname = %L AND subdbid = %s', subname, subdbid) END)),
                 (SELECT sum(xmin::text::bigint) FROM pg_event_trigger
                  WHERE evtname !~ '^syncpool_' OR evtname = 'syncpool_fence_end'),
                 pg_stat_get_tuples_inserted('pg_event_trigger'::regclass),
                 (SELECT array_agg(reset_val) FROM pg_settings WHERE name IN ('array_nulls', 'lc_monetary')))
      FROM pg_subscription s WHERE subname = :'subscription' AND subdbid = :this_database AND subenabled),
     (SELECT xmin::text FROM pg_publication WHERE pubname = :'publication')))
