
=pod

=head1 NAME

SyncpoolTest::Wait - wait for a condition

=head1 FUNCTIONS

=cut

package SyncpoolTest::Wait;

use strict;
use warnings FATAL => 'all';

use Carp;
use Exporter 'import';
use List::Util qw(min);
use PostgreSQL::Test::Utils;
use SyncpoolTest::Sql qw(try_sql);
use Time::HiRes qw(sleep time);

our @EXPORT = qw(wait_until wait_sql);
our @EXPORT_OK = qw(poll);

=pod

=over

=item wait_until($what, $condition, %options)

Call C<$condition> until it returns true, and return that value.  C<$what> is for
the message on timeout; it may be a function that returns the text.

=cut

sub poll
{
	my ($condition, %opt) = @_;
	my $deadline = time + ($opt{timeout} // $PostgreSQL::Test::Utils::timeout_default);

	for (my $pause = 0.003;; $pause = min($pause * 1.3, 0.05))
	{
		my $result = $condition->();
		return $result if $result;
		last if time > $deadline;
		sleep $pause;
	}
	return 0;
}

sub wait_until
{
	my ($what, $condition, %opt) = @_;
	return poll($condition, %opt)
	  || croak 'timed out waiting for ' . (ref $what ? $what->() : $what);
}

=pod

=item wait_sql($node, $query, $expected, %options)

Wait until the query returns C<$expected> (default C<t>).  Errors count as "not
yet", so this also waits through a restart.

=cut

sub wait_sql
{
	my ($node, $query, $expected, %opt) = @_;
	my ($ok, $stdout, $stderr);

	$expected //= 't';
	return wait_until(
		sub { "\"$expected\" from: $query\nlast result: $stdout$stderr\n" },
		sub {
			($ok, $stdout, $stderr) = try_sql($node, $query, %opt);
			return $ok && $stdout eq $expected;
		},
		%opt);
}

=pod

=back

=cut

1;
