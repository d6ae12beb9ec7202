# Migrate a database of many tables while clients write to it, and compare the
# result by pg_dump.  "make demo" runs this.

use strict;
use warnings FATAL => 'all';

# PostgreSQL::Test sends standard output to its log, so keep the terminal.
my $terminal;
BEGIN { open $terminal, '>&', \*STDOUT or die "could not duplicate standard output: $!" }

use IPC::Run;
use SyncpoolTest;
use SyncpoolTest::Command;
use SyncpoolTest::Follow;
use Test::More;

my ($count) = @ARGV;
my $m;

sub show
{
	my ($format, @values) = @_;
	printf $terminal "$format\n", @values;
	$terminal->flush;
	return;
}

sub pg_syncpool
{
	my (@arguments) = @_;
	my @servers = map { "--$_=" . $m->{$_}->connstr($m->{db}) } qw(source target);

	show("\n\$ pg_syncpool %s --source ... --target ...", "@arguments");
	IPC::Run::run([ 'pg_syncpool', @arguments, @servers ], '>', $terminal, '2>', $terminal)
	  or exit 1;
	return;
}

# The notes of PostgreSQL::Test belong in its log only.
Test::More->builder->output(\*STDOUT);
Test::More->builder->no_ending(1);

show('Starting a stock source server, and a target server with pg_syncpool.');
$m = new_migration(conf => "log_statement = none\nmax_locks_per_transaction = 256");

show('Creating %d tables of 100 rows, an unlogged table, sequences and large objects.', $count);
create_ledger($m);
create_tables($m->{source}, undef, db => $m->{db}, count => $count, keyless => int($count / 10));
disconnect($m->{source});

show('Starting 2 clients that write throughout, and note what is acknowledged.');
my @clients = map { start_client($m, 'source') } 1 .. 2;
wait_acknowledged(@clients);

pg_syncpool('migrate');

my $deployment = <<~'SQL';
	ALTER TABLE ledger ADD entered timestamptz DEFAULT now();
	CREATE INDEX CONCURRENTLY ON ledger (token);
	CREATE TABLE tokens AS SELECT token, random() FROM ledger;
	SQL
show("\nThe application deploys on the source, as on any day:\n%s",
	$deployment =~ s/^/  /gmr =~ s/\n\z//r);
admin($m, 'source', "SET ROLE app; $deployment");
await_replay($m);
admin($m, 'target', "SELECT syncpool.wait('migrate_shop')");

pg_syncpool('status');
pg_syncpool('switchover', '--reverse');
stop_client(@clients);

show("\nLooking for each acknowledged write on the target, and comparing pg_dump's output.");
if (!nothing_lost_ok($m, 'target', \@clients, 'demo') || !same_contents_ok($m, 'demo'))
{
	show('The servers differ.');
	exit 1;
}
show('No write is lost, and all contents are equal.');
pg_syncpool('finish', '--keep-fence');
