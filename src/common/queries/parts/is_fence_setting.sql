-- Whether this setting of pg_db_role_setting, by its name, is the fence's; or the one by which the
-- apply worker of the way back can replay schema changes in spite of that.
(name = 'default_transaction_read_only' AND setdatabase <> 0 AND (setrole = 0 OR EXISTS (
    SELECT FROM pg_subscription WHERE subowner = setrole AND subdbid = setdatabase AND subname ~ '_back$')))
