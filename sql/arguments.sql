-- A wrong name or a null gets a clear error.
\getenv abs_srcdir PG_ABS_SRCDIR
\set ECHO none
\i :abs_srcdir/sql/setup.psql
\set ECHO all

CREATE TABLE subscribed (id int);
CREATE TABLE other (id int);
INSERT INTO subscribed VALUES (1);
CALL pg_temp.subscribe('regress_sub', 'subscribed');

SELECT syncpool.wait('regress_absent');
SELECT syncpool.check('regress_absent');
SELECT syncpool.resync('regress_absent', 'subscribed');
SELECT syncpool.verify('regress_absent');
SELECT syncpool.sync_sequences('regress_absent');
SELECT syncpool.prioritize('regress_absent', 'subscribed');
SELECT syncpool.retry('regress_absent');
SELECT syncpool.set_enabled('regress_absent', true);

SELECT syncpool.wait(NULL);
SELECT syncpool.check(NULL);
SELECT syncpool.resync(NULL, 'subscribed');
SELECT syncpool.verify(NULL);
SELECT syncpool.sync_sequences(NULL);
SELECT syncpool.prioritize(NULL, 'subscribed');
SELECT syncpool.retry(NULL);
SELECT syncpool.set_enabled(NULL, true);
SELECT syncpool.set_enabled('regress_sub', NULL);

SELECT syncpool.resync('regress_sub', 'subscribed', NULL);
SELECT syncpool.resync('regress_sub', VARIADIC NULL);
SELECT syncpool.resync('regress_sub', 'subscribed', 'other');
SELECT syncpool.resync('regress_sub', 0);
SELECT syncpool.prioritize('regress_sub', 'subscribed', NULL);
SELECT syncpool.prioritize('regress_sub', VARIADIC NULL);
SELECT syncpool.prioritize('regress_sub', 'other');
SELECT syncpool.verify('regress_sub', NULL);
SELECT syncpool.verify('regress_sub', 'other');

-- No tables means none, not all.
SELECT syncpool.resync('regress_sub', VARIADIC '{}');
SELECT syncpool.prioritize('regress_sub', VARIADIC '{}');

BEGIN READ ONLY;
SELECT syncpool.resync('regress_sub', 'subscribed');
ROLLBACK;
BEGIN READ ONLY;
SELECT syncpool.prioritize('regress_sub', 'subscribed');
ROLLBACK;
BEGIN READ ONLY;
SELECT syncpool.set_enabled('regress_sub', false);
ROLLBACK;

CALL pg_temp.subscribe('regress_second', 'subscribed');
SELECT syncpool.resync('regress_sub', 'subscribed');
DROP SUBSCRIPTION regress_second;

-- None of the above changed anything.
SELECT count(*) FROM subscribed;

SELECT syncpool.prioritize('regress_sub', 'subscribed', 'subscribed');
SELECT syncpool.retry('regress_sub');
SELECT syncpool.resync('regress_sub', 'subscribed', 'subscribed');
SELECT count(*) FROM subscribed;

DROP SUBSCRIPTION regress_sub;
DROP TABLE subscribed, other;
DROP EXTENSION pg_syncpool;
