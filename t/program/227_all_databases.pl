# With --all-databases, none stays behind, and none ends on another server than the rest.
#
# Needs servers: 15
# Slow

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use SyncpoolTest;
use SyncpoolTest::Command;
use Test::More;

my $m = new_migration();
plan skip_all => 'needs stop points' unless has_stop_points($m->{target});

my @databases = ($m, { %$m, db => 'store' });
my $all = { %$m, db => 'postgres', options => [qw(--all-databases --exclude-database=postgres)] };

sub open_ok
{
	my ($expected, $name) = @_;
	my @open;

	for my $each (@databases)
	{
		push @open, join('+', grep { takes_writes($each, $_) } qw(source target)) || 'none';
	}
	return is("@open", $expected, $name);
}

sub killed
{
	my ($point, $command) = @_;
	my $process = suspend_cli($all, $point, $command, '--reverse');

	$process->{harness}->signal('KILL');
	return finish_cli($process);
}

sql($m->{source}, 'CREATE DATABASE store OWNER app');
sql($m->{target}, 'CREATE DATABASE unrelated');
admin($_, 'source', 'SET ROLE app; CREATE TABLE t (id int PRIMARY KEY)') for @databases;
cli_ok($all, 'migrate', 0, qr/(?:verified.*){2}/s, 'migrate');
sql($m->{source}, 'ALTER DATABASE store IS_TEMPLATE true');

my $process = suspend_cli($all, 'carried', 'switchover');
sql($m->{source}, 'CREATE DATABASE late TEMPLATE template0');
$process->{harness}->signal('CONT');
like(join(' ', finish_cli($process)), qr/\A2 .*"late" has been created/s, 'a late database');
sql($m->{source}, 'DROP DATABASE late');

killed('before-commit', 'switchover');
cli_ok($all, 'rollback', 0, qr/takes them again/, 'before the first commit, it can be given up');
open_ok('source source', 'for all');

killed('one-committed', 'switchover');
cli_ok($all, 'rollback', 2, qr/switchover" again/, 'after the first commit, rollback refuses');
cli_ok($all, 'finish', 2, qr/"store" has yet to follow/, 'as does finish');
cli_ok($databases[1], 'finish', 2, qr/switchover" again/, 'and so does a command for that one');
open_ok('target none', 'which changes nothing');
cli_ok($all, 'switchover --reverse', 0, qr/writes now/, 'the remedy');
open_ok('target target', 'one that has become a template has moved too');

sql($m->{target}, 'CREATE DATABASE tenant');
cli_ok($all, 'rollback', 2, qr/"tenant" has been created on the target/, 'a new database there');
push @{ $all->{options} }, '--exclude-database=tenant';
killed('one-committed', 'rollback');
cli_ok($all, 'switchover', 2, qr/rollback" again/, 'a rollback must go on too');
cli_ok($all, 'rollback --reverse', 0, qr/writes now/, "the target's own database may stay");

admin($databases[1], 'target', 'CREATE TABLE made AS SELECT 1 AS n; CREATE TABLE bare ()');
cli_ok(
	$all, 'finish', 2,
	qr/"public.made" has been written.*"public.bare" has been created/s,
	'finish refuses over new tables on the closed target');
cli_ok($m, 'status', 0, qr/rolled back/, 'before it has removed the first migration');
cli_ok($all, 'finish --accept=written:*', 0, qr/(?:is removed.*){2}/s, 'finish');
open_ok('source source', 'finish');
is(sql($m->{source}, 'SELECT count(*) FROM pg_replication_slots'), 0, 'no slot is left');

done_testing();
