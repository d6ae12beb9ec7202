
=pod

=head1 NAME

SyncpoolTest::Logs - read a node's log

=head1 FUNCTIONS

=cut

package SyncpoolTest::Logs;

use strict;
use warnings FATAL => 'all';

use Exporter 'import';
use PostgreSQL::Test::Utils;
use SyncpoolTest::Wait;

our @EXPORT = qw(log_position wait_log log_count copy_statements copies_since);

=pod

=over

=item log_position($node)

The current end of the node's log.

=cut

sub log_position
{
	my ($node) = @_;
	return -s $node->logfile || 0;
}

=pod

=item wait_log($node, $pattern, $position, %options)

Wait for a match in the log after C<$position> (default 0).  Returns the position
just past the match.

=cut

sub wait_log
{
	my ($node, $pattern, $position, %opt) = @_;

	$position //= 0;
	return wait_until(
		"$pattern in " . $node->logfile,
		sub {
			slurp_file($node->logfile, $position) =~ $pattern
			  && $position + $+[0];
		},
		%opt);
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

=item copy_statements($publisher, $since, $table)

The COPY statements that have read this table since a log position.  Each is a hash
with C<sql> and C<pid>.

=cut

sub copy_statements
{
	my ($pub, $since, $table) = @_;
	my ($pid, @statements);

	for my $line (split /\n/, slurp_file($pub->logfile, $since))
	{
		$pid = $1 if $line =~ /^\S.*?\[(\d+)\]/;
		push @statements, { pid => $pid, sql => $1 }
		  if $line =~ /(?:^\t|statement: )(COPY .*\."?\Q$table\E"? .*)/;
	}
	return @statements;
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

=back

=cut

1;
