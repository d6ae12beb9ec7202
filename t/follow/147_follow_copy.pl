# Schema changes at each step of migrate, and to tables that are still being copied.
# Needs servers: 15

use strict;
use warnings FATAL => 'all';

use SyncpoolTest;
use SyncpoolTest::Command;
use SyncpoolTest::Follow;
use Test::More;

my $m = new_migration();
my $target = $m->{target};
plan skip_all => 'needs stop points' unless has_stop_points($target);

my $schema = <<~'SQL';
	CREATE TYPE e AS ENUM ('a');
	CREATE TABLE a (id int PRIMARY KEY, x int, y int, e e, gone int);
	CREATE TABLE b (LIKE a INCLUDING ALL); CREATE TABLE dropped (LIKE a); CREATE TABLE quiet (LIKE a);
	INSERT INTO a SELECT g, g, -g FROM generate_series(1, 100) g;
	INSERT INTO b SELECT g, 2 * g FROM generate_series(1, 50) g;
	INSERT INTO dropped TABLE b; INSERT INTO quiet TABLE b;
	ALTER TABLE b ADD CONSTRAINT small CHECK (x < 90) NOT VALID;
	CREATE TABLE p (k int) PARTITION BY LIST (k); CREATE TABLE rest PARTITION OF p DEFAULT;
	INSERT INTO p VALUES (1), (2);
	SQL
my @changes = (
	'DELETE FROM p WHERE k = 1; CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1)',
	'UPDATE a SET gone = 1',
	'ALTER TABLE a DROP gone',
	'INSERT INTO dropped VALUES (0)',
	'DROP TABLE dropped',
	'ALTER TABLE a RENAME x TO z; ALTER TABLE a RENAME y TO x; ALTER TABLE a RENAME z TO y',
	'CREATE TABLE c (id int); INSERT INTO c VALUES (100)',
	'ALTER TABLE c ADD FOREIGN KEY (id) REFERENCES a',
	'DELETE FROM b WHERE x >= 90',
	'ALTER TABLE b VALIDATE CONSTRAINT small',
	'ALTER TABLE a RENAME TO z; ALTER TABLE b RENAME TO a; ALTER TABLE z RENAME TO b',
	q{ALTER TYPE e ADD VALUE 'b'},
	q{UPDATE quiet SET e = 'b'},
	'CREATE INDEX ON a (y)');

sub round
{
	my ($name, $start, $release) = @_;

	deploy($m, $schema);
	my $process = $start->();
	deploy($m, @changes);
	$release->($process);

	my ($status, $output) = finish_cli($process);
	is($status, 0, "$name: migrate succeeds") or diag $output;
	followed_ok($m, $name);

	cli($m, 'finish');
	sql($target, 'DROP DATABASE shop WITH (FORCE)');
	deploy($m, 'DROP TABLE a, b, c, p, quiet; DROP TYPE e');
	return;
}

for my $point (qw(checked following roles-copied schema-copied subscribed))
{
	round(
		"at $point",
		sub { suspend_cli($m, $point, 'migrate') },
		sub { $_[0]{harness}->signal('CONT') });
}

for my $point (qw(before-snapshot after-copy-commit before-cutover))
{
	round(
		"at $point",
		sub {
			set_stop_point($target, $point);
			my $process = start_cli($m, 'migrate');
			wait_stop_point($target, $point);
			return $process;
		},
		sub { clear_stop_point($target, $point) });
}

done_testing();
