# Separate runs for different databases of the same two servers, started at once.

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use PostgreSQL::Test::Utils;
use SyncpoolTest;
use SyncpoolTest::Command;
use Test::More;

my $servers = new_migration(version => undef, conf => 'max_logical_replication_workers = 3');
my ($source, $target) = @$servers{qw(source target)};
my @migrations = map { +{ %$servers, db => "db$_" } } 1 .. 4;

sql($source, "CREATE ROLE reader$_ LOGIN PASSWORD 'secret' IN ROLE app") for 1 .. 20;
for my $m (@migrations)
{
	sql($source, "CREATE DATABASE $m->{db} OWNER app");
	admin($m, 'source', <<~"SQL");
		SET ROLE app;
		CREATE TABLE t AS SELECT 1 AS n;
		CREATE VIEW v AS TABLE t;
		GRANT SELECT ON v TO @{[ join ',', map { "reader$_" } 1 .. 20 ]};
		SQL
}

# Each rehearses in the same database of the target, and creates the same roles.
my @checks = map { start_cli($_, 'check') } @migrations;
is_deeply([ map { (finish_cli($_))[0] } @checks ], [ 0, 0, 0, 0 ], 'four checks');

# The role appears after a rehearsal has looked for it.
my $creator = $target->background_psql('postgres');
$creator->query_safe('BEGIN; CREATE ROLE reader7 LOGIN');
my $check = start_cli($migrations[0], 'check');
wait_until(
	'the rehearsal to wait',
	sub {
		sql($target,
			"SELECT count(*) FROM pg_locks WHERE locktype = 'transactionid' AND NOT granted");
	});
$creator->query_safe('COMMIT');
is((finish_cli($check))[0], 0, 'a role is created meanwhile');
$creator->query_safe('DROP ROLE reader7');
$creator->quit;

my @results = map { [ finish_cli($_) ] } map { start_cli($_, 'migrate') } @migrations;
is_deeply(
	[ sort map { $_->[0] } @results ],
	[ 0, 0, 0, 2 ],
	'of four runs, the three that fit go through');
like(join('', map { $_->[1] } @results), qr/too few apply workers/, 'the last is told why');
unlike(join('', map { $_->[1] } @results), qr/warning/, 'none trips over a role');
is(sql($source, "SELECT count(*) FROM pg_replication_slots WHERE slot_name ~ '^migrate'"),
	3, 'it leaves no slot');
is(sql($target, "SELECT count(*) FROM pg_database WHERE datname ~ '^db'"), 3, 'and no database');

my $roles = "SELECT rolname, rolcanlogin, rolpassword, pg_has_role(oid, 'app', 'MEMBER')"
  . " FROM pg_authid WHERE rolname ~ '^reader' ORDER BY 1";
is(sql($target, $roles), sql($source, $roles), 'the roles are complete');

# A sync holds the last slot when the next run wants it.
my ($first, $second) = @migrations[ grep { $results[$_][0] == 0 } 0 .. 3 ];
my ($last) = @migrations[ grep { $results[$_][0] != 0 } 0 .. 3 ];
cli_ok($_, 'finish', 0, qr/removed/, 'finish') for $first, $second;
SKIP:
{
	skip 'needs stop points', 2 unless has_stop_points($target);
	my $run = suspend_cli($last, 'checked', 'migrate');
	my $slots = "SELECT slot_name FROM pg_replication_slots WHERE slot_name ~ '^syncpool_x'";

	sql($source, <<~'SQL');
		SELECT pg_create_physical_replication_slot('syncpool_x' || n)
		FROM generate_series((SELECT count(*) + 1 FROM pg_replication_slots),
							 current_setting('max_replication_slots')::int) n
		SQL
	$run->{harness}->signal('CONT');
	$run->{harness}->pump
	  while $run->{output} !~ /release a replication slot/ && $run->{harness}->pumpable;
	like($run->{output}, qr/waiting for another sync/, 'a run waits for a slot of the pool');
	sql($source, "SELECT pg_drop_replication_slot(slot_name) FROM ($slots) s");
	is((finish_cli($run))[0], 0, 'and goes on');
}

done_testing();
