# The pool deadlocks no application, holds up no shutdown and pins nothing
#
# Slow

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use PostgreSQL::Test::Utils;
use SyncpoolTest;
use Test::More;

my $conf = "autovacuum = off\ndeadlock_timeout = 200ms";
my $sub = new_subscriber(conf => <<~"CONF");
	$conf
	max_sync_workers_per_subscription = 1
	syncpool.idle_timeout = 10min
	CONF
plan skip_all => 'needs stop points' unless has_stop_points($sub);

# Nothing but the pool ends a walsender that it has left unread.
my $pub = new_publisher(conf => "$conf\nwal_sender_timeout = 0");
my @tables = create_tables($pub, $sub, count => 2, keyless => 1);
sql($pub, 'CREATE PUBLICATION pub FOR TABLE t1, t2');

sub change { return change_rows($pub, @tables) }

# The application locks one table just before the pool comes to lock both.  Were
# the pool to wait for that one with the other in hand, this would deadlock.
for my $case (
	[ $pub, 'before-snapshot', 'ACCESS EXCLUSIVE' ],
	[ $sub, 'after-snapshot', 'ACCESS EXCLUSIVE' ],
	[ $sub, 'before-cutover', 'ROW EXCLUSIVE' ])
{
	my ($node, $point, $mode) = @$case;

	for my $order ([@tables], [ reverse @tables ])
	{
		my ($first, $second) = @$order;
		my $name = "$first locked on the " . $node->name . " at $point";
		my $application = open_session($node);

		subscribe_until($pub, $sub, $point);
		$application->query_safe("BEGIN; LOCK $first IN $mode MODE");
		clear_stop_point($sub, $point);
		wait_ready($sub, tables => [$second]);
		is($application->query_safe("LOCK $second IN $mode MODE; COMMIT; SELECT 'done'"),
			'done', "$name: the application gets $second too");
		$application->quit;
		finish_ok($pub, $sub, $name, @tables);
	}
}

# The worker has changed a row of t1, and comes to one of t2 that the application
# has locked.  The application then wants the row of t1.
{
	my $application = open_session($sub);
	my $worker = subscribe_until($pub, $sub, 'after-copy-commit', \&change);

	# On a busy machine the worker can be late in giving way.
	$application->query_safe("SET deadlock_timeout = '10s'");
	$application->query_safe('BEGIN; SELECT FROM t2 WHERE id = 1 FOR UPDATE');
	clear_stop_point($sub, 'after-copy-commit');
	wait_sql($sub, <<~"SQL");
		SELECT EXISTS (SELECT FROM pg_locks WHERE pid = $worker AND NOT granted)
			OR EXISTS (SELECT FROM syncpool.tables WHERE last_error IS NOT NULL)
		SQL
	is($application->query_safe('SELECT id FROM t1 WHERE id = 1 FOR UPDATE; COMMIT'),
		1, 'row locks: the application gets both');
	$application->quit;
	finish_ok($pub, $sub, 'row locks', @tables);
}

sub shuts_down_within
{
	my ($seconds) = @_;
	return system_log('pg_ctl', '-D', $pub->data_dir, '-m', 'fast', '-t', $seconds, 'stop') == 0;
}

sub restart_publisher
{
	$pub->stop('immediate', fail_ok => 1);
	$pub->start;
	return;
}

# The worker has a stream, and is busy with something else.
subscribe_until($pub, $sub, 'before-cutover', \&change);
change();
ok( shuts_down_within($PostgreSQL::Test::Utils::timeout_default),
	'the publisher shuts down while the stream rests');
restart_publisher();
clear_stop_point($sub, 'before-cutover');
finish_ok($pub, $sub, 'shutdown while the stream rests', @tables);

set_stop_point($sub, 'stream-rest', 'off');
subscribe_until($pub, $sub, 'before-cutover', \&change);
change();
ok(!shuts_down_within(3), 'unguarded: the stream holds the shutdown up');
restart_publisher();
clear_stop_point($sub, $_) for 'stream-rest', 'before-cutover';
finish_ok($pub, $sub, 'immediate shutdown instead', @tables);

# The worker is stuck in the middle of a change.
{
	my $application = open_session($sub);
	my $worker = subscribe_until($pub, $sub, 'after-copy-commit', \&change);

	sql($sub, <<~'SQL');
		CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql AS $$
		BEGIN
			WHILE NOT pg_try_advisory_xact_lock(1) LOOP PERFORM pg_sleep(0.01); END LOOP;
			RETURN NEW;
		END $$;
		CREATE TRIGGER dawdle BEFORE UPDATE ON t1 FOR EACH ROW EXECUTE FUNCTION dawdle();
		ALTER TABLE t1 ENABLE ALWAYS TRIGGER dawdle
		SQL
	$application->query_safe('SELECT pg_advisory_lock(1)');
	clear_stop_point($sub, 'after-copy-commit');
	wait_sql($sub, "SELECT wait_event FROM pg_stat_activity WHERE pid = $worker", 'PgSleep');
	change_rows($pub, 't2');
	ok( shuts_down_within($PostgreSQL::Test::Utils::timeout_default),
		'the publisher shuts down while a change takes its time');
	restart_publisher();
	$application->quit;
	finish_ok($pub, $sub, 'shutdown during a slow change', @tables);
	sql($sub, 'DROP TRIGGER dawdle ON t1');
}

# Waits until the pool holds back neither WAL nor dead rows from before now.
sub wait_unpinned
{
	my ($xid, $lsn) = split /\|/,
	  sql($pub, 'SELECT pg_current_xact_id()::xid, pg_current_wal_insert_lsn()');

	return wait_sql($pub, <<~"SQL");
		DO 'BEGIN PERFORM pg_current_xact_id(); END';
		CHECKPOINT;
		SELECT bool_and(restart_lsn > '$lsn' AND xmin IS NULL AND age(catalog_xmin) < age('$xid'::xid))
		   AND NOT EXISTS (SELECT FROM pg_stat_activity
						   WHERE starts_with(application_name, 'syncpool_')
							 AND age(backend_xmin) >= age('$xid'::xid))
		FROM pg_replication_slots WHERE starts_with(slot_name, 'syncpool_')
		SQL
}

# One table at a time, and slowly.  t1 fails, so that the worker stays.
create_tables($pub, $sub, prefix => 'slow', count => 100, rows => 200);
sql($sub, 'INSERT INTO t1 (id) VALUES (1)');
reload_settings($sub, 'syncpool.defer_indexes_threshold' => -1, 'syncpool.split_threshold' => 0);
reload_settings($sub, 'syncpool.max_rate' => '8kB');
subscribe($pub, $sub, publication => 'everything');
wait_sql($sub, "SELECT count(*) FROM syncpool.workers WHERE state = 'copying'", 1);

my $worker = sql($sub, 'SELECT pid FROM syncpool.workers');
wait_unpinned();
like(table_states($sub), qr/i/, 'xmin and restart_lsn move on while tables are still queued');

reload_settings($sub, 'syncpool.max_rate' => 0);
wait_sql($sub, 'SELECT tables_total - tables_ready FROM syncpool.progress', 1);
wait_unpinned();
is(sql($sub, 'SELECT pid FROM syncpool.workers'), $worker, '... and while the worker is idle');
sql_becomes($sub, <<~"SQL", 't', 'an idle worker has no snapshot and no lock');
	SELECT backend_xmin IS NULL AND backend_xid IS NULL
	   AND NOT EXISTS (SELECT FROM pg_locks WHERE pid = $worker)
	FROM pg_stat_activity WHERE pid = $worker
	SQL
sql_becomes($pub, <<~'SQL', 't', '... nor has its session on the publisher');
	SELECT bool_and(backend_xmin IS NULL AND xact_start IS NULL) FROM pg_stat_activity
	WHERE starts_with(application_name, 'syncpool_')
	SQL

sql($sub, "DELETE FROM t1; SELECT syncpool.retry('sub')");
sync_ok($pub, $sub, 'slow sync');

done_testing();
