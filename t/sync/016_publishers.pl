# Publishers of other versions.
#
# Needs servers: 12 13 14 15 16 17 18
# Slow

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use SyncpoolTest;
use Test::More;

my $sub = new_subscriber(conf => 'max_sync_workers_per_subscription = 1');
plan skip_all => 'needs stop points' unless has_stop_points($sub);

my @tables = create_tables(undef, $sub, count => 3, keyless => 1);
my $schema = <<~'SQL';
	CREATE TABLE typed (id int PRIMARY KEY, i interval, a numeric[], j jsonb,
		g int GENERATED ALWAYS AS (id * 2) STORED);
	CREATE TABLE tree (id int PRIMARY KEY) PARTITION BY RANGE (id);
	CREATE TABLE tree_low PARTITION OF tree FOR VALUES FROM (0) TO (%d);
	CREATE TABLE tree_high PARTITION OF tree DEFAULT;
	CREATE TABLE chosen (id int PRIMARY KEY, a text);
	SQL
sql($sub, sprintf($schema, 3));

sub publisher
{
	my ($version) = @_;
	my $pub = new_publisher(name => "publisher$version", version => $version);
	my $choice = $version >= 15 ? '(id) WHERE (id > 1)' : '';
	my ($tree, $with) =
	  $version >= 13 ? ('tree', 'WITH (publish_via_partition_root)') : ('tree_low, tree_high', '');

	create_tables($pub, undef, count => 3, keyless => 1);
	sql($pub, sprintf($schema, $with ? 5 : 3) . <<~"SQL");
		INSERT INTO typed VALUES (1, '1 mon -2 s', '{1.50,NaN}', '{"a": 1}');
		INSERT INTO tree SELECT generate_series(1, 6);
		INSERT INTO chosen VALUES (1, 'a'), (2, 'b');
		CREATE PUBLICATION pub FOR TABLE t1, t2, t3, typed, $tree, chosen $choice $with;
		SQL
	return $pub;
}

for my $version (12 .. 18)
{
  SKIP:
	{
		skip "needs PostgreSQL $version", 4 unless server_root($version);

		my $pub = publisher($version);
		my $writers = start_writers($pub, \@tables, long_ms => 50);

		set_stop_point($sub, 'after-copy-commit', 'wait', 'typed');
		subscribe($pub, $sub, with => 'binary = ' . ($version % 2 ? 'true' : 'false'));
		wait_stop_point($sub, 'after-copy-commit');
		sql($pub, 'UPDATE typed SET id = 2; UPDATE tree SET id = 9 WHERE id = 1');
		wait_writes($writers, 50);
		clear_stop_point($sub, 'after-copy-commit');
		wait_ready($sub);
		stop_writers($writers);

		sync_ok(
			$pub, $sub,
			"publisher $version",
			tables => [ @tables, 'typed', $version >= 13 ? 'tree' : qw(tree_low tree_high) ]);
		is( sql($sub, 'TABLE chosen ORDER BY id'),
			$version >= 15 ? '2|' : "1|a\n2|b",
			"publisher $version: row filter and column list, where it has them");
		unsubscribe($sub);
		$pub->stop;
	}
}

# A table is loaded and then attached, while a locked table keeps the worker's
# stream open.  Returns whether the table gets the row that is left to its catch-up.
sub attached_table_catches_up
{
	my ($pub, $table, $id) = @_;

	sql($sub, "CREATE TABLE $table (id int)");
	sql($pub, "CREATE TABLE $table (id int); INSERT INTO $table VALUES ($id)");
	sql($pub, "ALTER TABLE log ATTACH PARTITION $table FOR VALUES IN ($id, -$id)");
	set_stop_point($sub, 'after-snapshot', 'wait', $table);
	sql($sub, 'ALTER SUBSCRIPTION sub REFRESH PUBLICATION');
	wait_stop_point($sub, 'after-snapshot');
	sql($pub, "INSERT INTO $table VALUES (-$id)");
	clear_stop_point($sub, 'after-snapshot');
	wait_ready($sub, tables => [$table]);
	return sql($sub, "SELECT count(*) FROM $table WHERE id < 0");
}

SKIP:
{
	skip 'needs PostgreSQL 14', 2 unless server_root(14);

	my $pub = new_publisher(name => 'attaching', version => 14);
	my $holder = open_session($sub);

	create_tables($pub, undef, count => 2);
	sql($pub,
		'CREATE TABLE log (id int) PARTITION BY LIST (id); CREATE PUBLICATION pub FOR TABLE t1, t2, log'
	);
	$holder->query_safe('BEGIN; LOCK TABLE t2 IN SHARE MODE');

	# That too would give the worker a new stream.
	set_stop_point($sub, 'slot-advance', 'off');
	subscribe($pub, $sub);
	wait_ready($sub, tables => ['t1']);

	is(attached_table_catches_up($pub, 'log1', 1), 1, 'publisher 14: a new partition catches up');
	set_stop_point($sub, 'new-partitions', 'off');
	is(attached_table_catches_up($pub, 'log2', 2), 0, '... but not from the old stream');
	clear_stop_point($sub, $_) for qw(new-partitions slot-advance);
	$holder->quit;
	unsubscribe($sub);
	$pub->stop;
}

done_testing();
