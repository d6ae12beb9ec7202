# Each row arrives exactly once while the publisher is written to.
use strict;
use warnings FATAL => 'all';
use FindBin;
use lib "$FindBin::RealBin/../lib";
use SyncpoolTest;
use Test::More;

my $pub = new_publisher(conf => 'log_statement = none');
my $sub = new_subscriber(conf => "log_min_messages = debug1\nsyncpool.auto_analyze = off");
my $stops = has_stop_points($sub);
my @tables = create_tables($pub, $sub, count => 24, keyless => 12);

for my $commit ('on', 'off')
{
	my $since = log_position($sub);
	my $writers = start_writers($pub, \@tables, settings => "synchronous_commit=$commit");

	# Commits before the snapshot must be discarded, and those after it applied.
	my @points = $stops ? qw(before-snapshot after-copy-commit) : ();
	set_stop_point($sub, $_) for @points;
	subscribe($pub, $sub);
	for my $point (@points)
	{
		wait_stop_point($sub, $point);
		wait_writes($writers, 400);
		clear_stop_point($sub, $point);
	}
	wait_ready($sub);
	wait_writes($writers, 100);
	stop_writers($writers);
	sync_ok($pub, $sub, "synchronous_commit = $commit");

	if ($stops)
	{
		my $log = PostgreSQL::Test::Utils::slurp_file($sub->logfile, $since);
		like(
			$log,
			qr/catch-up applied [1-9]\d* changes and discarded [1-9]/,
			'catch-up both applied and discarded changes');
	}
	unsubscribe($sub);
}

SKIP:
{
	skip 'needs stop points', 5 unless $stops;

	sql($pub, 'CREATE PUBLICATION one FOR TABLE t24');

	# Inserts a row while the worker stands at a point.  Returns the surplus of rows.
	my $insert_at = sub {
		my ($point, $meanwhile) = @_;
		set_stop_point($sub, $point);
		subscribe($pub, $sub, publication => 'one');
		wait_stop_point($sub, $point);
		sql($pub, 'INSERT INTO t24 VALUES (-1)');
		$meanwhile->();
		clear_stop_point($sub, $point);
		wait_ready($sub);
		wait_caught_up($pub);
		my $count = 'SELECT count(*) FROM t24';
		my $surplus = sql($sub, $count) - sql($pub, $count);
		unsubscribe($sub);
		return $surplus;
	};
	my $apply_passes = sub { wait_caught_up($pub) };
	my $apply_waits = sub {
		wait_sql($sub,
			"SELECT count(*) = 1 FROM pg_locks WHERE relation = 't24'::regclass AND NOT granted");
	};

	is($insert_at->('before-snapshot', $apply_passes), 0, 'a row that the copy has comes once');
	set_stop_point($sub, 'visibility', 'off');
	is($insert_at->('before-snapshot', $apply_passes), 1, 'and twice without the visibility test');
	clear_stop_point($sub, 'visibility');

	is($insert_at->('before-cutover-commit', $apply_waits), 0, 'a row in the cutover comes once');
	set_stop_point($sub, 'cutover-lock', 'off');
	is($insert_at->('before-cutover-commit', $apply_passes), -1, 'and never without its lock');
	clear_stop_point($sub, 'cutover-lock');

	is($insert_at->('before-cutover', $apply_passes), 0, 'a row just before it comes once');
}

done_testing();
