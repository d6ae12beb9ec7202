-- The views and wait(), on a subscription that stands still.
\getenv abs_srcdir PG_ABS_SRCDIR
\set ECHO none
\i :abs_srcdir/sql/setup.psql
\set ECHO all

SELECT (SELECT count(*) FROM syncpool.progress) AS progress,
       (SELECT count(*) FROM syncpool.tables) AS tables,
       (SELECT count(*) FROM syncpool.slots) AS slots,
       (SELECT count(*) FROM syncpool.get_slots()) AS get_slots;

CREATE TABLE a ();
CREATE TABLE b ();
CREATE TABLE c ();
CREATE TABLE d ();
CALL pg_temp.subscribe('regress_sub', 'a', 'b', 'c', 'd');
UPDATE pg_subscription_rel SET srsubstate = 's', srsublsn = '0/10' WHERE srrelid = 'c'::regclass;
UPDATE pg_subscription_rel SET srsubstate = 'r' WHERE srrelid = 'd'::regclass;

SELECT subname, relid, state, slot_name, rows_copied, bytes_copied, attempts, last_error
FROM syncpool.tables ORDER BY relid;
SELECT * FROM syncpool.progress \gx

-- Timeouts.
SELECT syncpool.wait('regress_sub', '0'), syncpool.wait('regress_sub', '20 ms');
SELECT syncpool.wait('regress_sub', '-1 s');
BEGIN;
SET LOCAL statement_timeout = '100 ms';
SELECT syncpool.wait('regress_sub', '178000000 years');
ROLLBACK;
BEGIN;
SET LOCAL statement_timeout = '100 ms';
SELECT syncpool.wait('regress_sub', NULL);
ROLLBACK;

-- A wait that could never end.
BEGIN;
UPDATE pg_subscription_rel SET srsubstate = 'i' WHERE srrelid = 'd'::regclass;
SELECT syncpool.wait('regress_sub');
ROLLBACK;
BEGIN;
ALTER SUBSCRIPTION regress_sub SET (binary = true);
SELECT syncpool.wait('regress_sub');
ROLLBACK;

BEGIN;
SELECT syncpool.prioritize('regress_sub', 'd');
SELECT syncpool.wait('regress_sub', '1 s');
ROLLBACK;
UPDATE pg_subscription_rel SET srsubstate = 'r';
SELECT syncpool.wait('regress_sub'), syncpool.wait('regress_sub', '0');
SELECT tables_total, tables_ready, percent, eta FROM syncpool.progress;

-- With no tables there is nothing to wait for.
DROP TABLE a, b, c, d;
SELECT syncpool.wait('regress_sub');
SELECT tables_total, tables_ready, percent, eta FROM syncpool.progress;

-- A publisher that cannot be reached is a finding.
SELECT severity, relid, split_part(problem, ':', 1) AS problem, hint <> '' AS has_hint
FROM syncpool.check('regress_sub');

DROP SUBSCRIPTION regress_sub;
DROP EXTENSION pg_syncpool;
