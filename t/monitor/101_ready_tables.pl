# A ready table does not diverge in silence through a command that the stream
# does not bring: it is mended, or is failing with the cause.

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use SyncpoolTest;
use Test::More;

my $pub = new_publisher(conf => 'logical_decoding_work_mem = 64kB');
my $sub = new_subscriber(conf => 'syncpool.watch_interval = 0');

sql($_, <<~'SQL') for $pub, $sub;
	CREATE TABLE tree (id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
	CREATE TABLE p0 PARTITION OF tree FOR VALUES FROM (0) TO (100);
	CREATE TABLE p1 PARTITION OF tree FOR VALUES FROM (100) TO (200);
	CREATE TABLE plain (id int PRIMARY KEY, n int);
	CREATE TABLE filtered (id int PRIMARY KEY, big text NOT NULL);
	SQL
sql($sub, 'CREATE TABLE rest PARTITION OF tree DEFAULT; ALTER TABLE plain ADD late int');
sql($pub, <<~'SQL');
	ALTER TABLE filtered ALTER big SET STORAGE EXTERNAL;
	INSERT INTO tree SELECT g, 'a' FROM generate_series(0, 199) g;
	INSERT INTO plain SELECT g, g FROM generate_series(1, 10) g;
	INSERT INTO filtered SELECT -g, repeat(md5(g::text), 400) FROM generate_series(1, 9) g;
	CREATE PUBLICATION pub FOR TABLE tree, plain, filtered WHERE (id > 0)
		WITH (publish_via_partition_root);
	SQL
subscribe($pub, $sub, with => 'streaming = on');
wait_ready($sub);

sub health { return sql($sub, 'SELECT health FROM syncpool.status') }

# What check_switchover() says of the tables, once it has had them compared.
sub verdict
{
	wait_caught_up($pub);
	return sql($sub,
		"SELECT relid, problem FROM syncpool.check_switchover('sub') WHERE code = 'not_ready'");
}

sub differing
{
	return join ' ', grep {
		my $query = "SELECT md5(string_agg(t::text, '' ORDER BY id)) FROM (SELECT $_) t";
		sql($pub, $query) ne sql($sub, $query);
	} '* FROM tree', 'id, n FROM plain', '* FROM filtered WHERE id > 0';
}

sub exact_ok
{
	my ($name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	is(verdict() . differing() . health(), 'streaming', $name);
	return;
}

sub failing_ok
{
	my ($table, $cause, $name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	like(verdict() . "\n" . health(), qr/\A$table\|[^|]*$cause[^|]*\nfailing\z/, $name);
	return;
}

sub comparisons
{
	return log_count($pub, qr/syncpool verify/, $_[0]);
}

sub repair
{
	sql($sub, "SELECT syncpool.repair('sub', '$_[0]')");
	wait_ready($sub);
	return;
}

sub attach
{
	my ($n) = @_;

	sql($pub, <<~"SQL");
		CREATE TABLE p$n (LIKE tree);
		INSERT INTO p$n SELECT g, 'old' FROM generate_series(${n}00, ${n}49) g;
		ALTER TABLE tree ATTACH PARTITION p$n FOR VALUES FROM (${n}00) TO (${n}99);
		SQL
	return;
}

reload_settings($pub, log_connections => 'on');
my $position = log_position($pub);
sql($pub, <<~'SQL');
	CREATE TABLE p2 PARTITION OF tree FOR VALUES FROM (200) TO (300);
	INSERT INTO tree VALUES (200, 'new');
	CREATE TABLE p9 (LIKE tree);
	ALTER TABLE tree ATTACH PARTITION p9 FOR VALUES FROM (900) TO (1000);
	TRUNCATE plain;
	INSERT INTO plain SELECT g, g FROM generate_series(1, 10) g;
	VACUUM FULL filtered;
	CREATE INDEX ON tree (v);
	UPDATE filtered SET id = 1 WHERE id = -1;
	SQL
exact_ok('everyday commands, and a row that enters its filter with a large value');
is(comparisons($position), 0, 'take no comparison');

sql($pub, 'VACUUM FULL p0');
exact_ok('a rewritten partition');
ok(comparisons($position), 'does');

sql($pub, <<~'SQL');
	BEGIN;
	UPDATE filtered SET id = 2 WHERE id = -2;
	INSERT INTO plain SELECT g, g FROM generate_series(100, 3000) g;
	COMMIT;
	SQL
exact_ok('a row enters its filter in a streamed transaction');

sql($sub, 'ALTER SUBSCRIPTION sub SET (binary = true)');
sql($pub, 'UPDATE filtered SET id = 3 WHERE id = -3');
exact_ok('and in binary');

sql($sub, 'ALTER TABLE filtered ALTER big DROP NOT NULL');
sql($pub, <<~'SQL');
	BEGIN;
	UPDATE filtered SET id = 4 WHERE id = -4;
	UPDATE filtered SET id = 40 WHERE id = 4;
	UPDATE filtered SET id = 4 WHERE id = -5;
	COMMIT;
	SQL
failing_ok('filtered', 'row filter', 'one whose key has passed to another row');
repair('filtered');

attach(3);
exact_ok('the rows of an attached partition are fetched');

sql($pub, 'TRUNCATE p1');
isnt(health(), 'streaming', 'the health shows a truncated partition at once');
failing_ok('tree', 'partitions was truncated', 'it fails');
is(sql($sub, 'SELECT count(*) FROM p1'), 100, 'and no row is deleted');
is(sql($sub, "SELECT state FROM syncpool.tables WHERE relid = 'tree'::regclass"),
	'failing', 'the view says so');
is(sql($sub, "SELECT syncpool.wait('sub', '0')"), 'f', 'and wait()');
sql($sub, 'TRUNCATE p1');
exact_ok('the same command here is a remedy');

sql($pub, 'ALTER TABLE tree DETACH PARTITION p3');
failing_ok('tree', 'detached or dropped', 'a detached partition');
sql($sub, "DELETE FROM tree WHERE id / 100 = 3; SELECT syncpool.retry('sub')");
exact_ok('retry() compares again');

sql($pub, <<~'SQL');
	CREATE TABLE large PARTITION OF tree FOR VALUES FROM (1000) TO (4000);
	INSERT INTO tree SELECT g, 'brief' FROM generate_series(1000, 3999) g;
	DROP TABLE large;
	SQL
failing_ok('tree', 'detached or dropped', 'a partition that only a streamed transaction has seen');
repair('tree');

sql($pub, 'CREATE UNLOGGED TABLE unsent PARTITION OF tree FOR VALUES FROM (1000) TO (1100)');
failing_ok('tree', 'unlogged partition', 'an unlogged partition, although it is empty');
sql($sub, "SELECT syncpool.resync('sub', 'tree')");
wait_sql($sub, "SELECT count(*) FROM pg_subscription_rel WHERE srsubstate <> 'r'", 0);
failing_ok('tree', 'unlogged partition', 'and after a new copy');
sql($pub, "INSERT INTO tree VALUES (1000, 'unsent'); ALTER TABLE unsent SET LOGGED");
exact_ok('its rows are fetched once it is logged');

sql($pub, <<~'SQL');
	CREATE TABLE p4 PARTITION OF tree FOR VALUES FROM (400) TO (500);
	INSERT INTO tree VALUES (400, 'brief');
	DROP TABLE p4;
	SQL
failing_ok('tree', 'detached or dropped', 'a partition that comes and goes unseen');
sql($sub, "SELECT syncpool.accept('sub', 'tree')");
is(verdict() . health(), 'streaming', 'accept() keeps its rows');

attach(5);
failing_ok('tree', 'was attached', 'a table with rows of its own is not mended');
repair('tree');
exact_ok('repair() is a remedy');

sql($pub, <<~'SQL');
	ALTER TABLE tree RENAME TO old_tree;
	ALTER PUBLICATION pub DROP TABLE old_tree;
	CREATE TABLE tree (id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
	CREATE TABLE q0 PARTITION OF tree FOR VALUES FROM (0) TO (600);
	ALTER PUBLICATION pub ADD TABLE tree;
	INSERT INTO tree VALUES (599, 'other');
	SQL
failing_ok('tree', 'name has passed', 'a partitioned table gives its name to another');
repair('tree');

sql($pub, 'ALTER PUBLICATION pub DROP TABLE plain');
failing_ok('plain', 'no longer published', 'a table leaves the publication');
sql($pub, 'INSERT INTO plain VALUES (11, 11); ALTER PUBLICATION pub ADD TABLE plain');
exact_ok('and gets the rows that it has missed when it is back');

sql($pub, 'ALTER TABLE plain ALTER n TYPE int USING n + 1');
failing_ok('plain', 'rewritten', 'a rewrite');
repair('plain');

sql($_, "CREATE TYPE mood AS ENUM ('a'); ALTER TABLE filtered ADD m mood") for $sub, $pub;
sql($pub, "UPDATE filtered SET m = 'a'");
wait_caught_up($pub);
sql($pub, "ALTER TYPE mood RENAME VALUE 'a' TO 'b'");
failing_ok('filtered', 'type of one', 'a label of a new column is renamed');
sql($sub, "ALTER TYPE mood RENAME VALUE 'a' TO 'b'; SELECT syncpool.retry('sub')");
exact_ok('and here too');

sql($pub, 'ALTER TABLE plain ADD late int DEFAULT 5');
failing_ok('plain', 'column was added', 'a default for the older rows');
repair('plain');

exact_ok('repaired');
sql($pub, <<~'SQL');
	ALTER TABLE plain RENAME n TO x; ALTER TABLE plain RENAME late TO n; ALTER TABLE plain RENAME x TO late
	SQL
failing_ok('plain', 'columns', 'a change that shows only in pg_attribute');
repair('plain');

sql($sub, 'ALTER TABLE plain ADD twice int');
sql($pub, 'ALTER TABLE plain ADD twice int GENERATED ALWAYS AS (2 * id) STORED');
failing_ok('plain', 'rewritten', 'a generated column, which is not sent');
sql($sub, "SELECT syncpool.accept('sub', 'plain')");
sql($pub, 'ALTER TABLE plain ALTER twice DROP EXPRESSION');
failing_ok('plain', 'no longer generated', 'and that ceases to be one');
repair('plain');

sql($sub, 'ALTER TABLE plain SET UNLOGGED');
exact_ok('an unlogged table');
$sub->stop('immediate');
$sub->start;
wait_sql($sub, 'SELECT apply_pid IS NOT NULL FROM syncpool.status', 't');
exact_ok('gets its rows back after a crash');

sql($sub, 'CREATE TABLE mixed (id int)');
sql($pub,
	'CREATE TABLE mixed (id int) PARTITION BY RANGE (id); ALTER PUBLICATION pub ADD TABLE mixed');
sql($sub, 'ALTER SUBSCRIPTION sub REFRESH PUBLICATION');
wait_ready($sub);
sql($pub, <<~'SQL');
	CREATE EXTENSION file_fdw;
	CREATE SERVER files FOREIGN DATA WRAPPER file_fdw;
	CREATE FOREIGN TABLE abroad PARTITION OF mixed DEFAULT SERVER files OPTIONS (program 'echo 7');
	SQL
is(verdict() . sql($sub, 'SELECT id FROM mixed'), 7, 'the rows of a new foreign partition');

# Nobody asks.
reload_settings($sub, 'syncpool.watch_interval' => '50ms');
attach(6);
sql_becomes($sub, 'SELECT count(*) FROM tree WHERE id / 100 = 6',
	50, 'the apply worker has it done');

if (has_stop_points($sub))
{
	set_stop_point($sub, 'before-fill', 'wait');
	attach(7);
	wait_stop_point($sub, 'before-fill');
	sql($pub, "UPDATE tree SET v = 'newer' WHERE id = 700; DELETE FROM tree WHERE id = 701");
	wait_caught_up($pub);
	clear_stop_point($sub, 'before-fill');
	exact_ok('missing rows that change meanwhile are fetched again');
}

sql($sub, 'DROP SUBSCRIPTION sub');
is( sql($sub,
		'SELECT (SELECT count(*) FROM syncpool.watch_catalog), count(*) FROM pg_replication_origin'
	),
	'0|0',
	'nothing is left');

done_testing();
