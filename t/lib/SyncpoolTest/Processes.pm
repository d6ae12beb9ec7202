
=pod

=head1 NAME

SyncpoolTest::Processes - end and suspend server processes

=head1 FUNCTIONS

=cut

package SyncpoolTest::Processes;

use strict;
use warnings FATAL => 'all';

use Exporter 'import';
use PostgreSQL::Test::Utils;
use SyncpoolTest::Logs;
use SyncpoolTest::Sql;
use SyncpoolTest::Wait;

our @EXPORT = qw(terminate_process freeze_process thaw_process crash_by_killing);

=pod

=over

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
