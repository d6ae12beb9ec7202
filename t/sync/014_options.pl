# The options of a subscription, during a sync.

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use PostgreSQL::Test::Utils;
use SyncpoolTest;
use Test::More;

my $conf = "max_prepared_transactions = 5\nlogical_decoding_work_mem = 64kB";
my $sub = new_subscriber(conf => "$conf\nmax_sync_workers_per_subscription = 1");
plan skip_all => 'needs stop points' unless has_stop_points($sub);
my $pub = new_publisher(conf => $conf);
my $version = major_version($sub);

# t2 has no key, so that a row that arrives twice shows.
create_tables($pub, $sub, count => 2, keyless => 1, rows => 10);

# Returns with both tables copied, and not caught up.
sub hold
{
	my ($options) = @_;

	set_stop_point($sub, 'after-copy-commit');
	subscribe($pub, $sub, with => $options);
	wait_stop_point($sub, 'after-copy-commit');
	return;
}

sub release
{
	clear_stop_point($sub, 'after-copy-commit');
	return;
}

sub start_over
{
	unsubscribe($sub);
	sql($pub, 'DELETE FROM t1 WHERE id > 10; DELETE FROM t2 WHERE id > 10');
	return;
}

sub insert
{
	my ($first, $count) = @_;
	return
	  join('', map { "INSERT INTO $_ (id) SELECT $first + generate_series(1, $count);" } qw(t1 t2));
}

my $session = open_session($pub);

for my $streaming ('off', 'on', $version >= 16 ? 'parallel' : ())
{
	hold("streaming = $streaming");
	sql($pub,
			'BEGIN;'
		  . insert(1000, 600)
		  . 'SAVEPOINT s;'
		  . insert(2000, 600)
		  . 'ROLLBACK TO s; COMMIT; BEGIN;'
		  . insert(3000, 600)
		  . 'ROLLBACK;');

	# This one begins before the cutover and commits after it.
	$session->query_safe('BEGIN;' . insert(4000, 600));
	wait_caught_up($pub);
	release();
	wait_ready($sub);
	$session->query_safe(insert(5000, 600) . 'COMMIT');

	sync_ok($pub, $sub, "streaming = $streaming");
	wait_sql($pub, "SELECT stream_txns > 0 FROM pg_stat_replication_slots WHERE slot_name = 'sub'")
	  if $streaming ne 'off';
	start_over();
}
$session->quit;

{
	hold('two_phase');
	sql($pub, 'BEGIN;' . insert(100 * $_, 5) . "PREPARE TRANSACTION 'p$_'") for 1 .. 4;
	sql($pub, "COMMIT PREPARED 'p1'; ROLLBACK PREPARED 'p2'");
	release();
	wait_sql($sub, 'SELECT subtwophasestate FROM pg_subscription', 'e');
	tables_equal_ok($pub, $sub, 'two_phase, with transactions still prepared');

	sql($pub, "COMMIT PREPARED 'p3'; ROLLBACK PREPARED 'p4'");
	sql($pub, 'BEGIN;' . insert(500, 5) . "PREPARE TRANSACTION 'p5'");
	wait_sql($sub, 'SELECT count(*) FROM pg_prepared_xacts', '1');
	sql($pub, "COMMIT PREPARED 'p5'");
	sync_ok($pub, $sub, 'two_phase');
	start_over();
}

SKIP:
{
	skip 'failover is new in 17', 2 if $version < 17;

	for my $failover (qw(t f))
	{
		hold('failover = ' . ($failover eq 't' ? 'true' : 'false'));
		is(sql($pub, "SELECT failover FROM pg_replication_slots WHERE slot_name ~ '^syncpool_'"),
			$failover, "the pool's slot has failover = $failover");
		release();
		start_over();
	}
}

{
	my $since = log_position($sub);

	subscribe($pub, $sub, with => 'copy_data = false');
	sql($pub, insert(100, 1));
	wait_caught_up($pub);
	is(sql($sub, 'SELECT id FROM t1 UNION ALL SELECT id FROM t2'),
		"101\n101", 'copy_data = false copies nothing');
	unlike(slurp_file($sub->logfile, $since), qr/pool sync of .* has started/,
		'and starts no sync');
	start_over();
}

my $counters = 'SELECT sync_error_count, apply_error_count FROM pg_stat_subscription_stats';

{
	sql($sub, 'INSERT INTO t1 (id) VALUES (1)');
	subscribe($pub, $sub, with => 'disable_on_error');
	wait_sql($sub, 'SELECT NOT subenabled FROM pg_subscription');
	wait_sql($sub, 'SELECT sync_error_count > 0 FROM pg_stat_subscription_stats');
	is(sql($sub, $counters),
		'1|0', 'disable_on_error: a failed copy is counted once, and disables the subscription');

	sql($sub, 'DELETE FROM t1; ALTER SUBSCRIPTION sub ENABLE');
	sync_ok($pub, $sub, 'enabled again');
	start_over();
}

# The pool's own locks can be the cause of a deadlock.
{
	my $since = log_position($sub);

	sql($sub, <<~'SQL');
		CREATE FUNCTION victim() RETURNS trigger LANGUAGE plpgsql
			AS 'BEGIN RAISE deadlock_detected; END';
		CREATE TRIGGER victim BEFORE INSERT ON t1 EXECUTE FUNCTION victim();
		ALTER TABLE t1 ENABLE ALWAYS TRIGGER victim;
		SQL
	subscribe($pub, $sub, with => 'disable_on_error');
	$since = wait_log($sub, qr/ERROR: +deadlock_detected/, $since) for 1, 2;
	sql($sub, 'DROP TRIGGER victim ON t1');
	sync_ok($pub, $sub, 'disable_on_error: a deadlock is retried');
	start_over();
}

# The position at which a worker has logged that it failed.
sub failing_lsn
{
	my ($since) = @_;
	my $context = qr/transaction \d+,? finished at ([0-9A-F\/]+)/;

	wait_log($sub, $context, $since);
	return (slurp_file($sub->logfile, $since) =~ $context)[0];
}

sql($pub, 'CREATE PUBLICATION growing FOR TABLE t2');

# Returns with t2 ready and t1 copied.
sub hold_t1
{
	sql($pub, 'ALTER PUBLICATION growing SET TABLE t2');
	subscribe($pub, $sub, publication => 'growing');
	wait_ready($sub);

	set_stop_point($sub, 'after-copy-commit');
	sql($pub, 'ALTER PUBLICATION growing ADD TABLE t1');
	sql($sub, 'ALTER SUBSCRIPTION sub REFRESH PUBLICATION');
	wait_stop_point($sub, 'after-copy-commit');
	return;
}

# Core accepts SKIP only for a transaction that the apply worker has not passed.
{
	my $blocker = open_session($sub);
	my $since = log_position($sub);

	hold_t1();
	$blocker->query_safe('BEGIN; LOCK t2');
	sql($sub, 'INSERT INTO t1 (id, n) VALUES (20, -1)');
	sql($pub, <<~'SQL');
		INSERT INTO t2 (id) VALUES (11);
		INSERT INTO t1 (id, n) VALUES (19, 1);
		INSERT INTO t1 (id, n) VALUES (20, 2), (21, 2);
		INSERT INTO t1 (id, n) VALUES (22, 3);
		SQL
	release();
	my $lsn = failing_lsn($since);
	wait_sql($sub, "SELECT sync_error_count > 0 AND apply_error_count = 0 FROM ($counters) c");

	sql($sub, "ALTER SUBSCRIPTION sub SKIP (lsn = '$lsn')");
	wait_sql($sub, 'SELECT subskiplsn FROM pg_subscription', '0/0');
	$blocker->quit;
	wait_ready($sub);
	is(sql($sub, 'SELECT id, n FROM t1 WHERE id > 10 ORDER BY id'),
		"19|1\n20|-1\n22|3", 'SKIP leaves out just the transaction on which catch-up fails');
	start_over();
}

{
	my $since = log_position($sub);

	hold_t1();
	sql($sub, 'ALTER TABLE t2 ADD CONSTRAINT small CHECK (id < 100)');
	sql($pub, 'BEGIN;' . insert(100, 1) . 'COMMIT');
	my $lsn = failing_lsn($since);
	sql($sub, "ALTER SUBSCRIPTION sub SKIP (lsn = '$lsn')");
	wait_caught_up($pub);
	release();
	wait_ready($sub);
	is(sql($sub, 'SELECT max(id) FROM t1 UNION ALL SELECT max(id) FROM t2'),
		"101\n10", "the apply worker's SKIP takes nothing from a table that is syncing");
	sql($sub, 'ALTER TABLE t2 DROP CONSTRAINT small');
	start_over();
}

sub resync_two_way
{
	sql($sub, "SELECT syncpool.resync('sub', 't2')");
	wait_ready($sub);
	wait_caught_up($sub, name => 'back');
	is(join(' ', map { sql($_, 'SELECT count(*) FROM t2') } $pub, $sub),
		'12 12', 'two-way: resync does not empty the other side');

	like(
		sql_error($sub, "ALTER SUBSCRIPTION sub DISABLE; SELECT syncpool.resync('sub', 't2')"),
		qr/cannot resync published table "t2" while subscription "sub" is disabled/,
		'two-way: nor after a switchover');
	return;
}

SKIP:
{
	skip 'origin is new in 16', 6 if $version < 16;

	sql($sub, 'CREATE PUBLICATION back FOR TABLE t2');

	for my $guarded (1, 0)
	{
		my $count = 'SELECT count(*) FROM t2';

		set_stop_point($sub, 'origin', 'off') unless $guarded;
		subscribe(
			$sub, $pub,
			name => 'back',
			publication => 'back',
			with => 'origin = none, copy_data = false');
		hold('origin = none');
		sql($pub, 'INSERT INTO t2 (id) VALUES (11)');
		sql($sub, 'INSERT INTO t2 (id) VALUES (12)');
		wait_caught_up($sub, name => 'back');
		release();
		wait_ready($sub);
		wait_caught_up($sub, name => 'back');
		wait_caught_up($pub);

		is(sql($sub, $count), 12, 'two-way: a local row does not come back');
		is( sql($pub, $count),
			$guarded ? 12 : 23,
			$guarded ? 'two-way: synced rows do not go back' : 'without the origin they do');
		resync_two_way() if $guarded;
		sql($pub, 'DROP SUBSCRIPTION back');
		start_over();
	}
}

done_testing();
