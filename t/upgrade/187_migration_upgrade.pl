# Release 1.1 begins a migration, and this one finishes it from each phase.
#
# Slow

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use SyncpoolTest;
use SyncpoolTest::Command;
use Test::More;

my $release = $ENV{SYNCPOOL_RELEASE_1_1};
plan skip_all => 'needs release 1.1, which "make test" builds from the git history' unless $release;

# What 1.1 runs, the last of them up to a stop point; and what then leads to the target.
my %phases = (
	recorded => [ 'migrate@source-recorded', 'migrate, switchover' ],
	restored => [ 'migrate@schema-copied', 'migrate, switchover' ],
	syncing => [ 'migrate --jobs=3@enabled', 'migrate, switchover' ],
	migrated => [ 'migrate', 'status, switchover' ],
	stopped => [ 'migrate, switchover --reverse@drained', 'switchover' ],
	committed => [ 'migrate, switchover --reverse@committed', 'switchover --reverse' ],
	switched => [ 'migrate, switchover --reverse', 'rollback --reverse, switchover' ],
	returned => [ 'migrate, switchover --reverse, rollback --reverse', 'switchover' ],
	finishing => [ 'migrate, switchover, finish@unsubscribed', '' ]);

my $servers = new_migration(
	version => undef,
	conf => "max_worker_processes = 40\nmax_logical_replication_workers = 20");
my ($source, $target) = @$servers{qw(source target)};
my %migrations = map { $_ => { %$servers, db => $_ } } keys %phases;

for my $m (values %migrations)
{
	sql($_, "CREATE DATABASE $m->{db}") for $source, $target;
	admin($m, 'source', <<~'SQL');
		CREATE TABLE keyed (id serial PRIMARY KEY, n int);
		CREATE TABLE keyless (code text NOT NULL UNIQUE, n int);
		CREATE TABLE documents AS SELECT json '[1]' AS body;
		INSERT INTO keyed (n) VALUES (-1);
		INSERT INTO keyless VALUES ('a', 1);
		ALTER TABLE keyed ADD CHECK (n > 0) NOT VALID;
		SQL

	# Its functions must be found wherever the preloaded library is.
	admin($m, 'target', <<~'SQL');
		CREATE EXTENSION pg_syncpool VERSION '1.1';
		UPDATE pg_proc SET probin = 'pg_syncpool' WHERE probin ~ 'pg_syncpool';
		SQL
}

$target->append_conf('postgresql.conf', "dynamic_library_path = '$release/lib:\$libdir'");
$target->restart;
for my $phase (sort keys %phases)
{
	local $migrations{$phase}{program} = "$release/pg_syncpool";
	my $bindir = $target->config_data('--bindir');

	for (split /, /, $phases{$phase}[0])
	{
		my ($command, $point) = split /@/;
		my @arguments =
		  (split(/ /, $command), $command =~ /migrate/ ? "--pg-dump=$bindir/pg_dump" : ());
		my $process = $point && suspend_cli($migrations{$phase}, $point, @arguments);

		$process->{harness}->signal('KILL') if $process;
		my ($status, $output) = finish_cli($process || start_cli($migrations{$phase}, @arguments));
		die "1.1 has failed: $output" if $status != 0 && !$point;
	}
}

$target->append_conf('postgresql.conf', q{dynamic_library_path = '$libdir'});
$target->restart;
for my $phase (sort keys %phases)
{
	my $m = $migrations{$phase};
	my $in_use = $phase =~ /committed|switched/ ? 'target' : 'source';

	admin($m, $in_use, 'INSERT INTO keyed VALUES (9, 2); UPDATE keyless SET n = 3')
	  if $phase !~ /stopped|finishing/;
	admin($m, $in_use, q{UPDATE documents SET body = '[2]'})
	  if $phase !~ /stopped|committed|finishing/;
	for my $command (split(/, /, $phases{$phase}[1]), 'finish --lift-fence')
	{
		cli_ok($m, $command, 0, qr/./, "$phase: $command");
	}
	admin($m, 'target', 'DROP EXTENSION pg_syncpool');
	same_contents_ok($m, $phase, '--no-owner');
}
is(sql($target, "SELECT name FROM pg_file_settings WHERE sourcefile ~ 'auto.conf\$'"),
	'', 'what --jobs had set is reset');
is(sql($_, 'SELECT slot_name FROM pg_replication_slots'), '', 'no slot is left')
  for $source, $target;

done_testing();
