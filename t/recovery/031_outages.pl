# Killed processes, a publisher that goes down, and connections that go silent
#
# Slow

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use PostgreSQL::Test::Utils;
use SyncpoolTest;
use Test::More;
use Time::HiRes qw(time);

my $conf = "autovacuum = off\nrestart_after_crash = on";
my $sub = new_subscriber(conf => "$conf\nmax_sync_workers_per_subscription = 1");
plan skip_all => 'needs stop points' unless has_stop_points($sub);
my $pub = new_publisher(conf => $conf);

# big1 is far larger than a socket's buffers, so its COPY can be caught half way.
my @tables = create_tables($pub, $sub, count => 2, keyless => 1);
create_tables($pub, $sub, prefix => 'big', keyless => 1, rows => 20_000);
sql($pub, 'CREATE PUBLICATION pub FOR TABLE t1, t2; CREATE PUBLICATION big FOR TABLE big1, t2');

sub change { return change_rows($pub, @tables) }

sub pid_of
{
	my ($node, $condition) = @_;
	return wait_until($condition,
		sub { sql($node, "SELECT pid FROM pg_stat_activity WHERE $condition") });
}

sub pool_process
{
	my ($type) = @_;
	return pid_of($pub, <<~"SQL");
		backend_type = '$type' AND starts_with(application_name, 'syncpool_')
			AND application_name IN (SELECT slot_name FROM pg_replication_slots)
		SQL
}

my %local_process = (
	'launcher' => "backend_type = 'syncpool launcher'",
	'apply worker' => 'pid IN (SELECT pid FROM pg_stat_subscription)');

for my $case (
	[ 'launcher', 'before-copy-commit', \&terminate_process, 'terminated' ],
	[ 'launcher', 'before-cutover', \&crash_by_killing, 'killed' ],
	[ 'apply worker', 'before-copy-commit', \&crash_by_killing, 'killed' ],
	[ 'apply worker', 'before-cutover-commit', \&terminate_process, 'terminated' ])
{
	my ($process, $point, $end, $how) = @$case;

	subscribe_until($pub, $sub, $point, \&change);
	change();
	$end->($sub, pid_of($sub, $local_process{$process}));
	clear_stop_point($sub, $point);
	finish_ok($pub, $sub, "$process $how at $point", @tables);
}

for my $mode ('fast', 'immediate')
{
	for my $point ('after-slot-create', 'before-cutover', 'before-slot-drop')
	{
		my $since = log_position($pub);

		subscribe_until($pub, $sub, $point, $point eq 'after-slot-create' ? undef : \&change);
		change();
		$pub->stop($mode);

		my $failed = log_position($sub);
		clear_stop_point($sub, $point);
		wait_log($sub, qr/(lost the connection|could not connect) to the publisher/, $failed);
		$pub->start;
		finish_ok($pub, $sub, "publisher's $mode shutdown at $point", @tables);
		is(copies_since($pub, 't2', $since), 1, '... and the table was copied once');
	}
}

for my $mode ('fast', 'immediate')
{
	my $since = log_position($pub);

	subscribe_until($pub, $sub, 'after-copy-commit', \&change);
	sql($sub, 'CHECKPOINT');
	$sub->stop($mode);
	clear_stop_point($sub, 'after-copy-commit');
	change();
	$sub->start;
	finish_ok($pub, $sub, "subscriber's $mode shutdown after the copy", @tables);
	is(copies_since($pub, 't2', $since), 1, '... and the table was copied once');
}

# Each returns the worker's PID, the stop point at which it waits, and the
# publisher's process that it will want to hear from next.
sub hold_in_copy
{
	set_stop_point($sub, 'during-copy', 'wait', 'big1');
	subscribe($pub, $sub, publication => 'big');
	my $worker = wait_stop_point($sub, 'during-copy');
	my $backend = pool_process('client backend');
	wait_sql($pub, "SELECT wait_event FROM pg_stat_activity WHERE pid = $backend", 'ClientWrite');
	return ($worker, 'during-copy', $backend);
}

sub hold_in_stream
{
	subscribe_until($pub, $sub, 'after-copy-commit');
	sql($pub, 'INSERT INTO t2 (id) SELECT generate_series(1001, 1500)');
	change();
	set_stop_point($sub, 'before-catchup-commit');
	clear_stop_point($sub, 'after-copy-commit');
	my $worker = wait_stop_point($sub, 'before-catchup-commit');
	return ($worker, 'before-catchup-commit', pool_process('walsender'));
}

sub hold_before_connecting
{
	my $worker = subscribe_until($pub, $sub, 'during-survey');
	my ($postmaster) = slurp_file($pub->data_dir . '/postmaster.pid') =~ /^(\d+)/;
	return ($worker, 'during-survey', $postmaster);
}

my %end_copy = (
	cancelled => sub { sql($pub, "SELECT pg_cancel_backend($_[0])") },
	terminated => sub { sql($pub, "SELECT pg_terminate_backend($_[0])") },
	killed => sub { crash_by_killing($pub, $_[0]) });

for my $how (sort keys %end_copy)
{
	my (undef, $point, $backend) = hold_in_copy();
	my $since = log_position($pub);

	$end_copy{$how}->($backend);
	clear_stop_point($sub, $point);
	finish_ok($pub, $sub, "copy backend $how half way", @tables);
	cmp_ok(copies_since($pub, 'big1', $since), '>=', 1, '... and the copy was begun anew');
}

{
	my $point = 'before-catchup-commit';
	my $since = log_position($sub);

	subscribe_until(
		$pub, $sub, $point,
		sub { sql($pub, "INSERT INTO big1 (id) SELECT generate_series(1, $_)") for 500, 20_000 },
		publication => 'big');
	my $walsender = pool_process('walsender');
	wait_sql($pub, <<~"SQL");
		SELECT lower(wait_event) = 'walsenderwritedata' FROM pg_stat_activity
		WHERE pid = $walsender
		SQL
	sql($pub, "SELECT pg_terminate_backend($walsender)");
	clear_stop_point($sub, $point);
	wait_log($sub, qr/ERROR: .*(lost the connection|WAL stream)/, $since);
	finish_ok($pub, $sub, 'walsender terminated half way through a transaction', @tables);
	sql($pub, 'DELETE FROM big1 WHERE n IS NULL');
}

my @waits = (
	[ 'connecting', \&hold_before_connecting, 'SyncpoolConnect', qr/did not answer in time/ ],
	[ 'copying', \&hold_in_copy, 'SyncpoolCopy', qr/has gone silent/ ],
	[ 'streaming', \&hold_in_stream, 'SyncpoolStream', qr/has gone silent/ ]);

sub go_silent
{
	my ($doing, $hold) = @_;
	my ($worker, $point, $peer) = $hold->();

	freeze_process($pub, $peer);
	change() if $doing eq 'streaming';
	clear_stop_point($sub, $point);
	return ($worker, $peer);
}

# The guard would cut the stream if we took long.
set_stop_point($sub, 'stream-rest', 'off');
reload_settings($sub, wal_receiver_timeout => '1s');
for my $wait (@waits)
{
	my ($doing, $hold, undef, $complaint) = @$wait;
	my $since = log_position($sub);
	my ($worker, $peer) = go_silent($doing, $hold);

	wait_log($sub, qr/\[$worker\] .*ERROR: .*$complaint/, $since);
	thaw_process($peer);
	finish_ok($pub, $sub, "silence while $doing", @tables);
}

# With no time limit, only the signal can end these waits.
reload_settings($sub, wal_receiver_timeout => '0');
for my $wait (@waits)
{
	my ($doing, $hold, $event) = @$wait;

	for my $signal ('cancel', 'shutdown')
	{
		my $since = log_position($sub);
		my ($worker, $peer) = go_silent($doing, $hold);

		wait_sql(
			$sub,
			"SELECT wait_event FROM pg_stat_activity WHERE pid = $worker",
			major_version($sub) >= 17 ? $event : 'Extension');

		my $start = time;
		if ($signal eq 'cancel')
		{
			sql($sub, "SELECT pg_cancel_backend($worker)");
			wait_log($sub, qr/\[$worker\] .*ERROR: +canceling statement/, $since);
		}
		else
		{
			$sub->stop('fast');
		}
		note sprintf('%s while %s took %.2f s', $signal, $doing, time - $start);

		thaw_process($peer);
		$sub->start if $signal eq 'shutdown';
		finish_ok($pub, $sub, "$signal while $doing", @tables);
	}
}

done_testing();
