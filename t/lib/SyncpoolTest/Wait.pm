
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
use Test::More;
use Time::HiRes qw(sleep time);

our @EXPORT = qw(wait_until wait_sql sql_becomes);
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

=item sql_becomes($node, $query, $expected, $test_name, %options)

Test that the query comes to return C<$expected>.  If it has not by the timeout, the
test fails with the last result or error, and the file goes on.

=cut

sub sql_becomes
{
	my ($node, $query, $expected, $test_name, %opt) = @_;
	my $result;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	poll(
		sub {
			my ($ok, $stdout, $stderr) = try_sql($node, $query, %opt);
			$result = $ok ? $stdout : "error: $stderr";
			return $result eq $expected;
		},
		%opt);
	return is($result, $expected, $test_name);
}

=pod

=back

=cut

1;
