# The views, waiting_for and syncpool.wait() on a running sync.
#
# Slow

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use PostgreSQL::Test::Utils;
use SyncpoolTest;
use Test::More;

my $pub = new_publisher();
my $sub = new_subscriber(conf => 'syncpool.auto_analyze = off');

sub set_setting
{
	my ($name, $value) = @_;
	sql($sub, defined $value
		? "ALTER SYSTEM SET $name = '$value'"
		: "ALTER SYSTEM RESET $name");
	sql($sub, 'SELECT pg_reload_conf()');
	return;
}

# A call that is held up until its timeout prints none.
sub progress_line
{
	return wait_until('a progress line',
		sub { sql_error($sub, "SELECT syncpool.wait('sub', '1.5 s')") });
}

# Passes once the view's waiting_for matches.
sub waiting_for_ok
{
	my ($view, $pattern, $name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	my $text;
	wait_until(sub { "$pattern in syncpool.$view, which says: $text" },
		sub { ($text = sql($sub, "SELECT waiting_for FROM syncpool.$view")) =~ $pattern });
	note $text;
	return like($text, $pattern, "$view: $name");
}

# A steady copy: one large table and a dozen smaller ones, 32 MB at 2 MB/s.
create_tables($pub, $sub, prefix => 'large', rows => 280_000);
create_tables($pub, $sub, prefix => 'medium', count => 12, rows => 14_000);
set_setting('syncpool.max_rate', '2MB');
subscribe($pub, $sub);

my $waiter = open_session($sub);
$waiter->query_safe('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
my $waiter_pid = $waiter->query_safe('SELECT pg_backend_pid()');
send_sql($waiter, "SELECT syncpool.wait('sub')");

my $large = "FROM syncpool.tables WHERE relid = 'large1'::regclass";
wait_sql($sub, "SELECT state = 'copying' AND rows_copied > 0 AND bytes_copied > 0 $large");
my ($pid, $slot, $rows) = split /\|/, sql($sub, "SELECT pid, slot_name, rows_copied $large");
my $more_rows = wait_until('more rows to be counted',
	sub { sql($sub, "SELECT rows_copied $large AND rows_copied > $rows") });
cmp_ok($more_rows, '<', 280000, 'tables counts rows while they are copied');

is(sql($sub, <<~"SQL"), "postgres|sub|copying|large1|$slot|$slot|batch|1", 'workers');
	SELECT datname, subname, state, relid, slot_name, origin_name, task, batch_tables
	FROM syncpool.workers WHERE pid = $pid
	SQL
is( sql($sub,
		"SELECT subname, origin_name, pid, tables FROM syncpool.slots WHERE slot_name = '$slot'"),
	"sub|$slot|$pid|1",
	'slots');
is(sql($pub, "SELECT count(*) FROM pg_replication_slots WHERE slot_name = '$slot'"),
	1, 'the publisher has that slot');

like(
	sql($sub, "SELECT backend_type, query FROM pg_stat_activity WHERE pid = $pid"),
	qr/^syncpool worker\|(?=.*copying)(?=.*large1)/,
	'pg_stat_activity has the phase and the table');
is(sql($sub, "SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'syncpool launcher'"),
	1, 'pg_stat_activity has the launcher');

# The pool counts rows as they arrive, and core only once it has inserted them.
sql_becomes($sub,
	"SELECT relid::regclass, tuples_processed > 0 FROM pg_stat_progress_copy WHERE pid = $pid",
	'large1|t', 'pg_stat_progress_copy has the table');

for my $wait ([ $pid, 'SyncpoolRateLimit' ], [ $waiter_pid, 'SyncpoolWait' ])
{
	my $event = major_version($sub) >= 17 ? $wait->[1] : 'Extension';
	sql_becomes($sub, "SELECT wait_event FROM pg_stat_activity WHERE pid = $wait->[0]",
		$event, "wait event $event");
}

like(
	progress_line(),
	qr{NOTICE: +\[[#.]{20}\] [\d.]+%, \d+ of 13 tables ready, \d+ .B of \d+ MB, \d+ kB/s, 0:00:\d\d left},
	'wait() prints a progress line');

my $halfway = wait_until(
	'the half-way point',
	sub {
		sql($sub, <<~'SQL');
			SELECT extract(epoch FROM clock_timestamp()), extract(epoch FROM eta),
				bytes_total, bytes_per_second, percent, bytes_copied,
				extract(epoch FROM clock_timestamp() - started_at), waiting_for
			FROM syncpool.progress WHERE percent >= 45
			SQL
	});
my ($then, $eta, $total, $rate, $percent, $copied, $age, $waiting_for) = split /\|/, $halfway, -1;
is($waiting_for, '', 'a sync that moves waits for nothing');

my ($ready, $end) = split /\n/, $waiter->query('SELECT extract(epoch FROM clock_timestamp())');
is($ready, 't', 'wait() sees the end from a REPEATABLE READ transaction');
is( sql($sub, "SELECT count(*) FROM pg_locks WHERE pid = $waiter_pid AND locktype <> 'virtualxid'"),
	0,
	'wait() leaves no lock behind');
$waiter->quit;

my $bytes = sql($sub, 'SELECT bytes_copied FROM syncpool.progress');
note sprintf(
	'at %s%%: %.0f s estimated, %.1f s taken; %d bytes estimated, %d copied',
	$percent, $eta, $end - $then,
	$total, $bytes);

# A busy machine can fall short of the limit, before or afterwards.
my $remaining = ($bytes - $copied) / $rate;
cmp_ok(abs($eta - $remaining), '<=', 0.25 * $remaining, 'the ETA is within 25% at the rate so far');
cmp_ok(abs($total / $bytes - 1), '<=', 0.1, 'bytes_total is within 10% by half-way');
cmp_ok($rate, '>=', 0.75 * $copied / $age, 'bytes_per_second is what has been read');
cmp_ok($rate, '<=', 1.25 * 2**21, 'and not above the limit');

is(sql($sub, <<~'SQL'), '13|13|0|t|448000|100.0|00:00:00|', 'progress at the end');
	SELECT tables_total, tables_ready, tables_failing, bytes_total = bytes_copied,
		rows_copied, percent, eta, waiting_for
	FROM syncpool.progress
	SQL
is(sql($sub, "SELECT state, rows_copied, attempts, last_error, pid $large"),
	'ready|280000|1||', 'tables at the end');
sync_ok($pub, $sub, 'steady copy');

wait_log($sub, qr/pool sync of subscription "sub" has finished: 13 tables, 448000 rows, [\d.]+ s/);
my $log = slurp_file($sub->logfile);
is(scalar(() = $log =~ /LOG: .*pool sync of subscription "sub" has started/g),
	1, 'the log has one line for the start');
unlike($log, qr/LOG: +(?!statement).*(large|medium)\d/, 'and none for single tables');

set_setting('syncpool.max_rate', undef);
unsubscribe($sub);
sql($_, 'DROP TABLE large1, ' . join(', ', map { "medium$_" } 1 .. 12)) for $pub, $sub;
create_tables($pub, $sub, count => 3);

my $remote = open_session($pub);
my $local = open_session($sub);
my $remote_pid = $remote->query_safe('SELECT pg_backend_pid()');
my $local_pid = $local->query_safe('SELECT pg_backend_pid()');

# One obstacle after another, in the order in which a sync meets them.
set_setting('max_sync_workers_per_subscription', 0);
subscribe($pub, $sub, with => 'enabled = false');
waiting_for_ok('progress', qr/disabled/, 'a disabled subscription');

sql($sub, "ALTER SUBSCRIPTION sub SET (slot_name = 'absent'); ALTER SUBSCRIPTION sub ENABLE");
waiting_for_ok('progress', qr/apply worker, which is failing: .*"absent"/, 'a dead apply worker');

sql($sub, "ALTER SUBSCRIPTION sub SET (slot_name = 'sub')");
waiting_for_ok('progress', qr/^max_sync_workers_per_subscription/, 'no workers allowed');
is(sql($sub, 'SELECT DISTINCT state FROM syncpool.tables'), 'queued', 'the tables are queued');

is(sql($sub, "SELECT syncpool.wait('sub', '50 ms')"), 'f', 'wait() returns false on timeout');
like(
	progress_line(),
	qr/NOTICE: +\[\.{20}\] 0\.0%, 0 of 3 tables ready.*; waiting for max_sync_workers_per_subscription/,
	'wait() says why nothing moves');

my $xid = $remote->query_safe('BEGIN; INSERT INTO t2 VALUES (0); SELECT pg_current_xact_id()');
set_setting('max_sync_workers_per_subscription', undef);
wait_sql($sub, 'SELECT tables_ready FROM syncpool.progress', 2);
waiting_for_ok(
	'progress',
	qr/publisher transaction $xid \(pid $remote_pid, open for.*t2/,
	'an open transaction');

$local->query_safe('BEGIN; LOCK TABLE t2');
$remote->query_safe('ROLLBACK');
waiting_for_ok('progress', qr/(^|waiting for )a local lock.*t2.*\b$local_pid\b/, 'a local lock');
is(sql($sub, 'SELECT count(*) FROM syncpool.tables'), 3, 'the views do not wait for that lock');
$local->query_safe('COMMIT');
sync_ok($pub, $sub, 'after the obstacles');

$local->query_safe('BEGIN; LOCK TABLE t1 IN SHARE MODE');
sql($pub, 'INSERT INTO t1 VALUES (0)');
waiting_for_ok(
	'progress',
	qr/^the apply worker \(pid \d+\), which needs a local lock on table "public.t1", blocked by pid $local_pid$/,
	'a blocked apply worker');

# Meanwhile a table is synced, which the apply worker cannot take over.
create_tables($pub, $sub, prefix => 'late');
sql($sub, 'ALTER SUBSCRIPTION sub REFRESH PUBLICATION');
waiting_for_ok(
	'progress',
	qr/apply worker to reach \S+ and take over 1 synced table$/,
	'a synced table');
is(sql($sub, "SELECT state FROM syncpool.tables WHERE relid = 'late1'::regclass"),
	'synced', 'its state');
$local->query_safe('COMMIT');
sync_ok($pub, $sub, 'after the apply worker was blocked');
unsubscribe($sub);

# A lock on the publisher.  It is taken late, as CREATE SUBSCRIPTION would wait.
subscribe($pub, $sub, with => 'enabled = false');
$remote->query_safe('BEGIN; LOCK TABLE t3');
sql($sub, 'ALTER SUBSCRIPTION sub ENABLE');
waiting_for_ok('progress', qr/publisher.*\b$remote_pid\b/, 'a lock on the publisher');
$remote->query_safe('COMMIT');
sync_ok($pub, $sub, 'after the lock on the publisher');
unsubscribe($sub);

# The later phases, each held up by an advisory lock.
sql($sub, <<~'SQL');
	CREATE FUNCTION gate(int) RETURNS int IMMUTABLE LANGUAGE plpgsql
		AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN $1; END';
	CREATE INDEX gated ON t1 (gate(id));
	CREATE FUNCTION gate() RETURNS trigger LANGUAGE plpgsql
		AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(2); RETURN NULL; END';
	SQL
set_setting('syncpool.defer_indexes_threshold', 0);
$local->query_safe('SELECT pg_advisory_lock(1), pg_advisory_lock(2)');
subscribe($pub, $sub);

my $t1_state = <<~'SQL';
	SELECT t.state, w.state, rows_copied
	FROM syncpool.tables t JOIN syncpool.workers w USING (pid) WHERE t.relid = 't1'::regclass
	SQL
waiting_for_ok(
	$_,
	qr/a local lock on advisory lock .*, blocked by pid $local_pid/,
	'an index build') for qw(workers progress);
is(sql($sub, $t1_state), 'indexing|indexing|101', 'the table is being indexed');

sql($pub, 'INSERT INTO t1 VALUES (-1)');
$local->query_safe('SELECT pg_advisory_unlock(1)');
sync_ok($pub, $sub, 'after the index build');
unsubscribe($sub);

sql($sub, <<~'SQL');
	CREATE TRIGGER gated AFTER UPDATE ON t1 FOR EACH ROW EXECUTE FUNCTION gate();
	ALTER TABLE t1 ENABLE REPLICA TRIGGER gated;
	SQL
$local->query_safe('SELECT pg_advisory_lock(1)');
subscribe($pub, $sub);
wait_sql($sub, "SELECT count(*) FROM pg_locks WHERE objid = 1 AND NOT granted", 1);
sql($pub, 'UPDATE t1 SET n = 1 WHERE id = 1');
$local->query_safe('SELECT pg_advisory_unlock(1)');
sql_becomes($sub, $t1_state, 'catching up|catching up|102', 'the table is catching up');
sql_becomes($sub, 'SELECT count(needed_lsn) > 0 FROM syncpool.slots', 't', 'and needs its slot');
$local->query_safe('SELECT pg_advisory_unlock(2)');
sync_ok($pub, $sub, 'after the catch-up');
set_setting('syncpool.defer_indexes_threshold', undef);
unsubscribe($sub);

# A failing table.  The long back-off would also delay the apply worker's start.
sql($sub, 'ALTER TABLE t2 ADD CONSTRAINT small CHECK (id < 50)');
set_setting('max_sync_workers_per_subscription', 0);
subscribe($pub, $sub);
wait_sql($sub, 'SELECT count(received_lsn) FROM pg_stat_subscription', 1);
set_setting('wal_retrieve_retry_interval', '1min');
set_setting('max_sync_workers_per_subscription', undef);
wait_sql($sub, 'SELECT tables_ready, tables_failing FROM syncpool.progress', '3|1');
is(sql($sub, <<~'SQL'), 't2|t|t|t|0', 'tables has the failure');
	SELECT relid, attempts > 0, last_error LIKE '%violates check constraint "small"%',
		next_attempt_at > now(), rows_copied
	FROM syncpool.tables WHERE state = 'failing'
	SQL
waiting_for_ok('progress',
	qr/next attempt at failing table "public.t2", in \d+ s: .*check constraint/,
	'a back-off');
like(
	progress_line(),
	qr/NOTICE: .* 3 of 4 tables ready.*; failing: public.t2; waiting for/,
	'wait() names the failing table');

# Ways to end a wait.
my $in_wait = "SELECT wait_event_type FROM pg_stat_activity WHERE pid = $local_pid";
$local->query_safe('SET client_min_messages = warning');
send_sql($local, "SELECT syncpool.wait('sub')");
wait_sql($sub, $in_wait, 'Extension');
sql($sub, "SELECT pg_cancel_backend($local_pid)");
is($local->query('\echo :SQLSTATE'), '57014', 'wait() can be cancelled');

send_sql($local, "SELECT syncpool.wait('sub')");
wait_sql($sub, $in_wait, 'Extension');
sql($sub, 'ALTER SUBSCRIPTION sub REFRESH PUBLICATION');
is(wait_sql($sub, $in_wait, 'Extension'), 1, 'wait() does not hold up a refresh');

# With stop points, it is held where snapshots see the drop and caches do not.
set_stop_point($sub, 'after-command-commit');
my $dropper = open_session($sub);
send_sql($dropper, 'DROP SUBSCRIPTION sub');
is( $local->query('\echo :LAST_ERROR_MESSAGE'),
	'subscription "sub" was dropped',
	'wait() fails if the subscription is dropped');
clear_stop_point($sub, 'after-command-commit');
$dropper->query('');
$dropper->quit;
sql($sub, 'TRUNCATE t1, t2, t3, late1');
sql($sub, 'ALTER TABLE t2 DROP CONSTRAINT small');
set_setting('wal_retrieve_retry_interval', undef);

# A subscription that core syncs.
subscribe($pub, $sub, with => 'enabled = false');
sql($sub, "SELECT syncpool.set_enabled('sub', false)");
$local->query('BEGIN; LOCK TABLE t2');
sql($sub, 'ALTER SUBSCRIPTION sub ENABLE');
waiting_for_ok(
	'progress',
	qr/a local lock on table "public.t2", blocked by pid $local_pid/,
	"core's worker waits for a lock");
is(sql($sub, "SELECT state, rows_copied FROM syncpool.tables WHERE relid = 't2'::regclass"),
	'copying|', "core's worker has the table");
$local->query('COMMIT');
is(sql($sub, "SELECT syncpool.wait('sub')"), 't', "wait() follows core's sync");
is(sql($sub, 'SELECT pooled, tables_ready, percent, bytes_copied FROM syncpool.progress'),
	'f|4|100.0|', "progress of core's sync");
unsubscribe($sub);
$_->quit for $local, $remote;

# Settings that take a restart.
subscribe($pub, $sub, with => 'enabled = false');
set_setting('syncpool.max_workers', 0);
$sub->restart;
sql($sub, 'ALTER SUBSCRIPTION sub ENABLE');
waiting_for_ok('progress', qr/^syncpool.max_workers/, 'an empty pool');

set_setting('syncpool.max_workers', undef);
for my $case (
	[ 1, qr/launcher, which is not running.*max_worker_processes/, 'no room for the launcher' ],
	[ 3, qr/^a free background worker slot \(max_worker_processes\)$/, 'no room for a worker' ])
{
	set_setting('max_worker_processes', $case->[0]);
	$sub->restart;
	waiting_for_ok('progress', $case->[1], $case->[2]);
}

set_setting('max_worker_processes', undef);
$sub->restart;
wait_ready($sub);
tables_equal_ok($pub, $sub, 'with the settings restored');
no_leftovers_ok($pub, $sub, 'with the settings restored');

done_testing();
