-- Whether another publication than ours publishes the updates or deletes of the table c, a row of
-- pg_class.  Those statements then fail while it has no replica identity.
EXISTS (SELECT FROM (SELECT oid AS pubid, * FROM pg_publication) p
        WHERE pubname <> :'publication' AND (pubupdate OR pubdelete) AND EXISTS :listings)
