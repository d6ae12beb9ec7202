-- The slots that this server's subscriptions read elsewhere, and those that it has itself.
\ir ../setup.psql
SELECT ARRAY(SELECT subslotname FROM pg_subscription WHERE subslotname IS NOT NULL) AS read,
       ARRAY(SELECT slot_name FROM pg_replication_slots) AS kept;
