
=pod

=head1 NAME

SyncpoolTest::Follow - helpers for the tests of following schema changes

=head1 DESCRIPTION

These take a migration of L<SyncpoolTest::Command>.  Its C<from> is the side that takes
the writes, and C<source> if there is none.

=over

=cut

package SyncpoolTest::Follow;

use strict;
use warnings FATAL => 'all';

use Carp;
use Exporter 'import';
use SyncpoolTest;
use SyncpoolTest::Command;
use Test::More;

our @EXPORT = qw(deploy await_replay followed_ok same_definitions_ok);

sub _sides
{
	my ($migration) = @_;
	return ($migration->{from} // 'source') eq 'source' ? qw(source target) : qw(target source);
}

=pod

=item deploy($migration, @strings)

Send each string as one query, in one session of the role C<app>.

=cut

sub deploy
{
	my ($migration, @strings) = @_;
	my ($from) = _sides($migration);
	my $node = $migration->{$from};
	my $errors;

	$node->psql(
		$migration->{db}, '',
		stderr => \$errors,
		connstr => $node->connstr($migration->{db}) . ' user=app',
		extra_params => [ map { ('-c', $_) } @strings ]);
	croak $errors if $errors =~ /ERROR|FATAL|WARNING/;
	return;
}

=pod

=item await_replay($migration)

Wait until the other server has all changes and each table is ready, and return nothing;
or until it rejects one, and return that as a hash with C<id>, C<statement> and C<error>.

=cut

sub await_replay
{
	my ($migration) = @_;
	my ($from, $to) = _sides($migration);
	my $since = admin($migration, $to, 'SELECT now()');
	my $mark = admin($migration, $from, "SELECT pg_logical_emit_message(true, 'test', '')");
	my $answer;

	wait_until(
		'schema changes to be replayed',
		sub {
			$answer = sql($migration->{$to}, <<~"SQL", db => $migration->{db});
				SELECT concat_ws('|', r->>'id', r->>'error', r->>'statement')
				FROM syncpool_migration.rejection() r
				WHERE (r->>'at')::timestamptz > '$since' OR r IS NULL
					AND EXISTS (SELECT FROM pg_stat_subscription WHERE received_lsn >= '$mark')
					AND NOT EXISTS (SELECT FROM pg_subscription_rel WHERE srsubstate <> 'r')
				UNION ALL SELECT 'end'
				SQL
			return $answer ne 'end';
		});
	disconnect($migration->{$to});
	return unless $answer =~ /^(\d+)\|(.*?)\|(.*)\nend$/s;
	return { id => $1, error => $2, statement => $3 };
}

=pod

=item same_definitions_ok($migration, $test_name)

Test that pg_dump prints the same schema and rows for both servers, apart from what the
migration has added, and the sequences and materialized views that the switchover brings.

=cut

sub same_definitions_ok
{
	my ($migration, $test_name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	my %dumps;

	for my $side (qw(source target))
	{
		$dumps{$side} = dump_of($migration, $side, '--no-subscriptions', '--no-publications',
			'--exclude-schema=syncpool*', @{ $migration->{dump_options} // [] });
		$dumps{$side} =~ s/^.*(?:syncpool|pg_catalog\.setval|REFRESH MATERIALIZED).*\n//gm;
	}
	return pass("$test_name: the dumps are equal") if $dumps{source} eq $dumps{target};

	my %count;
	$count{$_}++ for split /\n/, $dumps{source};
	$count{$_}-- for split /\n/, $dumps{target};
	diag substr(
		join('',
			map { ($count{$_} > 0 ? 'source' : 'target') . ": $_\n" }
			grep { $count{$_} } sort keys %count),
		0, 3000);
	return fail("$test_name: the dumps are equal");
}

=pod

=item followed_ok($migration, $test_name, @strings)

Deploy the strings, and test that they are replayed and leave the dumps equal.

=cut

sub followed_ok
{
	my ($migration, $test_name, @strings) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	deploy($migration, @strings) if @strings;
	if (my $rejection = await_replay($migration))
	{
		croak "$test_name: $rejection->{error}: $rejection->{statement}";
	}
	return same_definitions_ok($migration, $test_name);
}

=pod

=back

=cut

1;
