
=pod

=head1 NAME

SyncpoolFaults - helpers for the tests that interrupt a sync

=head1 DESCRIPTION

These build on SyncpoolTest, and work on subscription C<sub> in database C<postgres>.

=over

=cut

package SyncpoolFaults;

use strict;
use warnings FATAL => 'all';

use Exporter 'import';
use PostgreSQL::Test::Utils;
use SyncpoolTest;

our @EXPORT = qw(
  reload_setting change_rows subscribe_until log_count copies_since
  table_states terminate_process freeze_process thaw_process crash_by_killing
);

=pod

=item reload_setting($node, $name, $value)

Change a setting for all processes.  Write the value as SHOW prints it.

=cut

sub reload_setting
{
	my ($node, $name, $value) = @_;
	sql($node, "ALTER SYSTEM SET $name = '$value'; SELECT pg_reload_conf()");
	wait_sql($node, "SHOW $name", $value);
	return;
}

=pod

=item change_rows($publisher, @tables)

Insert, update and delete in each table, in one transaction that shows in a table
without a key if it is lost or applied twice.

=cut

my $changes = 0;

sub change_rows
{
	my ($pub, @tables) = @_;
	my $id = 1_000_000 + 2 * ++$changes;
	my @statements = map {
		(   "INSERT INTO $_ (id, n) VALUES ($id, 0), ($id + 1, 0);",
			"UPDATE $_ SET n = n + 1 WHERE id = 1;",
			"DELETE FROM $_ WHERE id = $id;")
	} @tables;

	sql($pub, "BEGIN; @statements COMMIT");
	return;
}

=pod

=item subscribe_until($publisher, $subscriber, $point, $meanwhile, %options)

Subscribe, and return the PID of the worker once it waits at the stop point.  If
given, C<$meanwhile> is called just after the snapshot, so that what it writes is
left to the catch-up.  The options are those of C<subscribe>.

=cut

sub subscribe_until
{
	my ($pub, $sub, $point, $meanwhile, %opt) = @_;

	set_stop_point($sub, $point);
	set_stop_point($sub, 'after-snapshot') if $meanwhile;
	subscribe($pub, $sub, %opt);
	if ($meanwhile)
	{
		wait_stop_point($sub, 'after-snapshot');
		$meanwhile->();
		clear_stop_point($sub, 'after-snapshot');
	}
	return wait_stop_point($sub, $point);
}

=pod

=item log_count($node, $pattern, $position)

The number of matches in the log after C<$position>.

=cut

sub log_count
{
	my ($node, $pattern, $position) = @_;
	my @matches = slurp_file($node->logfile, $position) =~ /$pattern/g;
	return scalar @matches;
}

=pod

=item copies_since($publisher, $table, $position)

How often the publisher was asked to copy the table after that log position.

=cut

sub copies_since
{
	my ($pub, $table, $position) = @_;
	return log_count($pub, qr/COPY "public"\."$table" /, $position);
}

=pod

=item table_states($subscriber)

The letters of C<pg_subscription_rel>, in the order of the tables' creation.

=cut

sub table_states
{
	my ($sub) = @_;
	return sql($sub,
		"SELECT string_agg(srsubstate::text, '' ORDER BY srrelid) FROM pg_subscription_rel");
}

=pod

=item terminate_process($node, $pid)

Terminate a server process and wait until it is gone.

=cut

sub terminate_process
{
	my ($node, $pid) = @_;
	sql($node, "SELECT pg_terminate_backend($pid)");
	wait_until("process $pid to exit", sub { !kill(0, $pid) });
	return;
}

=pod

=item freeze_process($node, $pid)

=item thaw_process($pid)

Suspend a server process at a moment when it is waiting, and so holds no internal
lock; and let it go on.  The postmaster can be suspended at any moment.

=cut

my %frozen;

END { kill 'CONT', keys %frozen }

sub freeze_process
{
	my ($node, $pid) = @_;
	my ($postmaster) = slurp_file($node->data_dir . '/postmaster.pid') =~ /^(\d+)/;

	$frozen{$pid} = 1;
	wait_until(
		"process $pid to be idle",
		sub {
			kill 'STOP', $pid or die "could not suspend process $pid: $!";
			return 1 if $pid == $postmaster || sql($node, <<~"SQL") eq 't';
				SELECT wait_event_type IN ('Client', 'Activity') FROM pg_stat_activity
				WHERE pid = $pid
				SQL
			kill 'CONT', $pid;
			return 0;
		});
	return;
}

sub thaw_process
{
	my ($pid) = @_;
	kill 'CONT', $pid;
	delete $frozen{$pid};
	return;
}

=pod

=item crash_by_killing($node, $pid)

Send SIGKILL to a server process, and wait until the server, which needs
C<restart_after_crash>, has recovered.

=cut

sub crash_by_killing
{
	my ($node, $pid) = @_;
	my $since = log_position($node);

	kill 'KILL', $pid or die "could not kill process $pid: $!";
	delete $frozen{$pid};
	wait_log($node, qr/ready to accept connections/, $since);
	wait_sql($node, 'SELECT true');
	return;
}

=pod

=back

=cut

1;
