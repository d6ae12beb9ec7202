# Several subscriptions share the pool, within the default max_worker_processes.

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use SyncpoolTest;
use Test::More;

# Every table is a batch of its own, and no idle worker leaves by itself.
my $sub = new_subscriber(conf => <<~'CONF');
	max_worker_processes = 8
	max_logical_replication_workers = 6
	max_sync_workers_per_subscription = 4
	syncpool.defer_indexes_threshold = -1
	syncpool.split_threshold = 0
	syncpool.idle_timeout = 1h
	CONF
plan skip_all => 'needs stop points' unless has_stop_points($sub);
my $pub = new_publisher();

sql($sub, 'CREATE DATABASE other; CREATE DATABASE stock');
sql($sub, 'CREATE EXTENSION pg_syncpool', db => 'other');

# Subscription NAME is to publication NAME, whose tables begin with NAME.
my %db = (a => 'postgres', b => 'other', c => 'postgres', d => 'other', e => 'stock');
for my $name (sort keys %db)
{
	my @tables = create_tables($pub, $sub, prefix => $name, count => 4, of($name));
	sql($pub, "CREATE PUBLICATION $name FOR TABLE " . join(', ', @tables));
}

sub of
{
	my ($name) = @_;
	return (
		name => $name,
		publication => $name,
		db => $db{$name} // 'postgres',
		pub_db => 'postgres');
}

sub finished_ok
{
	my ($test_name, @names) = @_;

	for my $name (@names)
	{
		wait_ready($sub, of($name));
		tables_equal_ok($pub, $sub, "$test_name, $name", of($name));
	}
	no_leftovers_ok($pub, $sub, $test_name);
	unsubscribe($sub, of($_)) for @names;
	return;
}

# With the two launchers, four apply workers leave room for two pool workers.
{
	set_stop_point($sub, 'during-copy');
	subscribe($pub, $sub, of('a'));
	wait_sql($sub, "SELECT count(*) FROM syncpool.workers WHERE state = 'copying'", '4');

	for my $name (qw(b c d))
	{
		subscribe($pub, $sub, of($name));
		sql_becomes(
			$sub, "SELECT pid > 0 FROM pg_stat_subscription WHERE subname = '$name'",
			't', "the apply worker of $name starts although the pool is busy");
	}
	sql_becomes($sub, <<~'SQL', 't', 'a subscription without a worker says what it lacks');
		SELECT bool_or(waiting_for ~ 'max_worker_processes') FROM syncpool.progress
		SQL

	clear_stop_point($sub, 'during-copy');
	finished_ok('four subscriptions in two databases', qw(a b c d));
	core_sync_unused_ok($sub, 'four subscriptions in two databases');
}

# Tables of one name, so that one stop point holds them all.
{
	my $schema = join('', map { "CREATE SCHEMA s$_; CREATE TABLE s$_.slow (id int);" } 1 .. 12);
	sql($sub, $schema);
	sql($pub, $schema . join('', map { "INSERT INTO s$_.slow VALUES ($_);" } 1 .. 12));
	sql($pub, 'CREATE PUBLICATION long FOR TABLE ' . join(', ', map { "s$_.slow" } 1 .. 12));

	set_stop_point($sub, 'after-cutover-commit');
	subscribe($pub, $sub, of('long'));
	wait_stop_point($sub, 'after-cutover-commit') for 1 .. 4;
	subscribe($pub, $sub, of('b'));
	wait_sql($sub, "SELECT waiting_for ~ 'syncpool.max_workers' FROM syncpool.progress",
		't', db => 'other');

	set_stop_point($sub, 'during-copy', 'wait', 'slow');
	clear_stop_point($sub, 'after-cutover-commit');

	# A newcomer need not wait for the queue of another.
	wait_ready($sub, of('b'));
	clear_stop_point($sub, 'during-copy');
	finished_ok('newcomer', qw(long b));
}

# A failing table keeps its subscription's workers, idle.
{
	sql($sub, 'ALTER TABLE a1 ADD CONSTRAINT never CHECK (false)');
	set_stop_point($sub, 'after-snapshot');
	subscribe($pub, $sub, of('a'));
	wait_stop_point($sub, 'after-snapshot') for 1 .. 4;
	clear_stop_point($sub, 'after-snapshot');
	wait_sql($sub, "SELECT count(*) FROM syncpool.workers WHERE state = 'idle'", '4');

	subscribe($pub, $sub, of('b'));

	# Idle workers give way to another subscription.
	wait_ready($sub, of('b'));

	my $since = log_position($sub);
	subscribe($pub, $sub, of('e'));

	# A database without the extension is synced meanwhile, by core.
	wait_ready($sub, of('e'));
	wait_log($sub, qr/table synchronization worker for subscription "e"/, $since);

	sql($sub, "ALTER TABLE a1 DROP CONSTRAINT never; SELECT syncpool.retry('a')");
	finished_ok('idle workers', qw(a b e));
}

# Two subscriptions feed the same tables, and a second subscriber has them too.
{
	my $twin = new_subscriber(name => 'twin');
	my @tables = create_tables($pub, $sub, count => 3, keyless => 1);
	create_tables(undef, $twin, count => 3, keyless => 1);
	sql($pub,
		'CREATE PUBLICATION even FOR TABLE ' . join(', ', map { "$_ WHERE (id % 2 = 0)" } @tables));
	sql($pub,
		'CREATE PUBLICATION odd FOR TABLE ' . join(', ', map { "$_ WHERE (id % 2 = 1)" } @tables));
	sql($pub, 'CREATE PUBLICATION whole FOR TABLE ' . join(', ', @tables));

	my $writers = start_writers($pub, \@tables, clients => 2, long_ms => 0);
	set_stop_point($_, 'before-cutover') for $sub, $twin;
	subscribe($pub, $sub, of($_)) for qw(even odd);
	subscribe($pub, $twin, of('whole'));
	wait_sql($sub, <<~'SQL', '2');
		SELECT count(DISTINCT subname) FROM syncpool.workers WHERE state = 'catching up'
		SQL
	wait_stop_point($twin, 'before-cutover');
	wait_writes($writers, 50);
	clear_stop_point($_, 'before-cutover') for $sub, $twin;

	wait_ready($sub, of($_)) for qw(even odd);
	wait_ready($twin, of('whole'));
	stop_writers($writers);
	wait_caught_up($pub, of('odd'));
	tables_equal_ok($pub, $sub, 'two subscriptions, one table', of('even'));
	sync_ok($pub, $twin, 'two subscribers', of('whole'));
	unsubscribe($sub, of($_)) for qw(even odd);
}

# More disabled subscriptions than the pool keeps track of at a time.
{
	sql($sub,
		join(
			'',
			map {
					"CREATE SUBSCRIPTION idle$_ CONNECTION '"
				  . ($pub->connstr('postgres') =~ s/'/''/gr)
				  . "' PUBLICATION a WITH (connect = false);"
			} 1 .. 40));
	$sub->restart;
	subscribe($pub, $sub, of('a'));
	finished_ok('forty disabled subscriptions', 'a');
}

done_testing();
