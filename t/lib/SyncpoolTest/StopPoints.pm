
=pod

=head1 NAME

SyncpoolTest::StopPoints - pause or fail a process at a named point

=head1 FUNCTIONS

=cut

package SyncpoolTest::StopPoints;

use strict;
use warnings FATAL => 'all';

use Carp;
use Exporter 'import';
use IPC::Run;
use PostgreSQL::Test::Utils;
use SyncpoolTest::Logs;
use SyncpoolTest::Sql;
use SyncpoolTest::Subscriptions;
use SyncpoolTest::Wait;

our @EXPORT = qw(
  has_stop_points set_stop_point wait_stop_point clear_stop_point hold_at subscribe_until
  arrivals run_and_release
);

=pod

=over

=item has_stop_points($subscriber)

Whether the library was built with C<STOP_POINTS=1>.  If not, the test should skip.

=cut

sub has_stop_points
{
	my ($sub) = @_;
	return sql($sub, "SELECT current_setting('syncpool.stop_points_compiled', true) IS NOT NULL")
	  eq 't';
}

# By stop point file: the log position from which to look for its message, and
# how often it has been cleared.
my (%armed_at, %times_cleared);

sub _stop_point_file
{
	my ($sub, $point) = @_;
	return $sub->data_dir . "/syncpool_stop/$point";
}

=pod

=item set_stop_point($subscriber, $point, $action, $table)

Arm a stop point.  C<$action> is C<wait> (the default), C<error>, C<fatal>,
C<error-always> or, for a guard, C<off>.  With C<$table>, only a batch that holds
that table is affected.

=cut

sub set_stop_point
{
	my ($sub, $point, $action, $table) = @_;
	my $file = _stop_point_file($sub, $point);
	my $draft = $sub->basedir . '/stop_point';

	mkdir $sub->data_dir . '/syncpool_stop';
	$armed_at{$file} = log_position($sub);
	append_to_file($draft,
		join(' ', $action // 'wait', $table // ()) . "\n" . ($times_cleared{$file} // 0));
	rename $draft, $file or croak "could not create \"$file\": $!";
	return;
}

=pod

=item wait_stop_point($subscriber, $point, %options)

Wait until a process reaches the point, and return its PID.  A further call waits
for the next arrival.

=cut

sub wait_stop_point
{
	my ($sub, $point, %opt) = @_;
	my $file = _stop_point_file($sub, $point);
	my $since = $armed_at{$file} // croak "stop point \"$point\" was not set";
	my $message = qr/\[(\d+)\] .*syncpool stop point "\Q$point\E" reached/;

	$armed_at{$file} = wait_log($sub, $message, $since, %opt);
	my ($pid) = slurp_file($sub->logfile, $since) =~ $message;
	return $pid;
}

=pod

=item clear_stop_point($subscriber, $point)

Disarm the point, which releases whoever waits at it.

=cut

sub clear_stop_point
{
	my ($sub, $point) = @_;
	my $file = _stop_point_file($sub, $point);

	$times_cleared{$file}++;
	unlink $file or $!{ENOENT} or croak "could not remove \"$file\": $!";
	return;
}

=pod

=item hold_at($publisher, $subscriber, $point, $table, %options)

Subscribe, and return the PID of the process that waits at the stop point, with
C<$table> if that is defined.  The options are those of C<subscribe>.

=cut

sub hold_at
{
	my ($pub, $sub, $point, $table, %opt) = @_;

	set_stop_point($sub, $point, 'wait', $table);
	subscribe($pub, $sub, %opt);
	return wait_stop_point($sub, $point);
}

=pod

=item subscribe_until($publisher, $subscriber, $point, $meanwhile, %options)

As C<hold_at>.  If given, C<$meanwhile> is called just after the snapshot, so that
what it writes is left to the catch-up.

=cut

sub subscribe_until
{
	my ($pub, $sub, $point, $meanwhile, %opt) = @_;
	return hold_at($pub, $sub, $point, undef, %opt) unless $meanwhile;

	set_stop_point($sub, $point);
	hold_at($pub, $sub, 'after-snapshot', undef, %opt);
	$meanwhile->();
	clear_stop_point($sub, 'after-snapshot');
	return wait_stop_point($sub, $point);
}

=pod

=item arrivals($subscriber, $point, $since)

The processes that have reached a stop point since a log position, each once.

=cut

sub arrivals
{
	my ($sub, $point, $since) = @_;
	my %seen;

	return
	  grep { !$seen{$_}++ }
	  slurp_file($sub->logfile, $since) =~ /\[(\d+)\] .*syncpool stop point "\Q$point\E" reached/g;
}

=pod

=item run_and_release($subscriber, $sql, $point, $node)

Run statements, on C<$node> if given, while a worker is held at a stop point.  The point
is cleared once they have finished, or wait for something that the worker may hold.
Dies on an error.

=cut

sub run_and_release
{
	my ($sub, $sql, $point, $node) = @_;
	my @commands = map { "--command=$_" } split /; /, $sql;
	my $output = '';

	$node //= $sub;
	local $ENV{PGAPPNAME} = 'command';
	my $psql = IPC::Run::start(
		[ 'psql', '-Xq', '--set=ON_ERROR_STOP=1', @commands, $node->connstr('postgres') ],
		'<', \undef, '>&', \$output);
	my $finished = sub {

		# It can exit between any test of ours and that of pump_nb.
		eval { $psql->pump_nb; 1 } or $@ =~ /process ended prematurely/ or croak $@;
		return !$psql->pumpable;
	};

	wait_until(
		"\"$sql\" to finish or wait",
		sub {
			$finished->() || sql($node, <<~'SQL');
				SELECT pid FROM pg_stat_activity
				WHERE application_name = 'command' AND wait_event_type IN ('Lock', 'Extension')
				SQL
		});
	clear_stop_point($sub, $point);
	wait_until("\"$sql\" to finish", $finished);
	$psql->finish or croak "\"$sql\" failed: $output";
	return;
}

=pod

=back

=cut

1;
