# One table copied by several workers, while the others keep replicating

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use List::Util qw(uniq);
use PostgreSQL::Test::Utils;
use SyncpoolTest;
use Test::More;

my $pub = new_publisher(conf => 'wal_writer_delay = 10ms');
my $sub = new_subscriber(conf => <<~'CONF');
	syncpool.defer_indexes_threshold = 64kB
	syncpool.split_threshold = 128kB
	syncpool.idle_timeout = 100ms
	max_sync_workers_per_subscription = 3
	autovacuum = off
	CONF
plan skip_all => 'needs stop points' unless has_stop_points($sub);

my ($pub_since, $sub_since);

sub sync
{
	my ($tables, %opt) = @_;

	sql($pub, "DROP PUBLICATION IF EXISTS pub; CREATE PUBLICATION pub FOR TABLE $tables");
	($pub_since, $sub_since) = map { log_position($_) } $pub, $sub;
	subscribe($pub, $sub, %opt);
	return;
}

sub wait_arrivals
{
	my ($point, $count) = @_;

	wait_until("$count workers at $point", sub { arrivals($sub, $point, $sub_since) >= $count });
	return;
}

sub ranges
{
	my ($table) = @_;
	return grep { $_->{sql} =~ /ctid >=/ } copy_statements($pub, $pub_since, $table);
}

sub digest
{
	my ($node, $query) = @_;
	return sql($node, "SELECT count(*), sum(hashtext(q::text)) FROM ($query) q");
}

create_tables($pub, $sub, prefix => 'big', rows => 5000);
create_tables($pub, $sub, prefix => 'ready');
sql($sub, 'CREATE INDEX big1_note ON big1 (note); CREATE INDEX big1_n ON big1 (n)');

# Step by step

my $at_snapshot = digest($pub, 'TABLE big1');
set_stop_point($sub, $_) for qw(after-split-record before-part-commit before-index-build);
set_stop_point($sub, 'after-copy-commit');
sync('big1');

# No part has been read yet, and these move rows from one block range to another.
wait_stop_point($sub, 'after-split-record');
sql($pub, <<~'SQL');
	UPDATE big1 SET n = n + 1 WHERE id % 7 = 0;
	DELETE FROM big1 WHERE id % 11 = 0;
	INSERT INTO big1 (id) SELECT generate_series(5001, 5300);
	VACUUM big1;
	SQL
clear_stop_point($sub, 'after-split-record');

wait_arrivals('before-part-commit', 3);
is( sql($sub,
		"SELECT count(*) FROM syncpool.workers WHERE state = 'copying' AND relid = 'big1'::regclass"
	),
	3,
	'three workers copy the table at once');
is(sql($pub, "SELECT count(*) FROM pg_replication_slots WHERE slot_name ~ '^syncpool_'"),
	1, 'they share one slot');
is(invalid_indexes($sub), '', 'the indexes are valid meanwhile');
my ($dump) = run_command([ 'pg_dump', $sub->connstr('postgres') ]);
ok($dump =~ /big1_note/ && $dump =~ /big1_pkey/, 'pg_dump has them');
unlike($dump, qr/stage/, '... and nothing of the stage');
is( sql_error($sub,
		<<~'SQL') =~ s/.*skipping\n?//gr, '', 'every materialized view can be refreshed');
	SELECT format('REFRESH MATERIALIZED VIEW %I.%I', schemaname, matviewname) FROM pg_matviews \gexec
	SQL
clear_stop_point($sub, 'before-part-commit');

wait_arrivals('before-index-build', 3);
is(sql($sub, "SELECT count(*) FROM syncpool.workers WHERE state = 'indexing'"),
	3, 'three workers build indexes at once');
is(sql($sub, 'SELECT count(*) FROM big1'), 0, 'readers see none of the committed parts');
clear_stop_point($sub, 'before-index-build');

wait_stop_point($sub, 'after-copy-commit');
is(digest($sub, 'TABLE big1'), $at_snapshot, 'all parts were read under one snapshot');
is(sql($sub, 'SELECT rows_copied FROM syncpool.tables'), 5000, 'the rows of all parts are counted');
is(scalar(uniq map { $_->{pid} } ranges('big1')), 3, 'no more workers than allowed took part');
clear_stop_point($sub, 'after-copy-commit');
sync_ok($pub, $sub, 'step by step');
indexes_ok($sub, 'step by step');
unsubscribe($sub);

# The worker stays where it is, so a change that arrives has not waited for it.

sync('ready1');
wait_ready($sub);
sql($pub, 'ALTER PUBLICATION pub ADD TABLE big1');
for my $case (
	[ 'one worker', -1, qw(during-copy before-index-build after-index-build) ],
	[   'split', '128kB',
		qw(after-split-record before-part-commit before-index-build after-index-build) ])
{
	my ($name, $split_threshold, @points) = @$case;

	reload_settings($sub, 'syncpool.split_threshold' => $split_threshold);
	set_stop_point($sub, $_, 'wait', 'big1') for @points;
	sql($sub,
		$name eq 'split'
		? "SELECT syncpool.resync('sub', 'big1')"
		: 'ALTER SUBSCRIPTION sub REFRESH PUBLICATION');
	for my $point (@points)
	{
		wait_stop_point($sub, $point);
		sql($pub, <<~"SQL");
			UPDATE big1 SET n = n + 1 WHERE id = 1;
			UPDATE ready1 SET note = '$name $point' WHERE id = 1;
			SQL
		wait_sql($sub, 'SELECT note FROM ready1 WHERE id = 1', "$name $point");
		isnt(
			sql($sub, "SELECT srsubstate FROM pg_subscription_rel WHERE srrelid = 'big1'::regclass"
			),
			'r',
			"$name: another table replicates at $point, before this one is ready");
		clear_stop_point($sub, $point);
	}
	sync_ok($pub, $sub, "$name, beside a ready table");
}
unsubscribe($sub);

# Row filters, column lists, partitions and inheritance

my $columns = '(id int PRIMARY KEY, n bigint, note text, at timestamptz)';
sql($pub, <<~"SQL");
	CREATE TABLE tree $columns PARTITION BY RANGE (id);
	CREATE TABLE tree_empty PARTITION OF tree FOR VALUES FROM (MINVALUE) TO (0);
	CREATE TABLE tree_low (at timestamptz, gone int, note text, n bigint, id int NOT NULL);
	ALTER TABLE tree_low DROP gone;
	ALTER TABLE tree ATTACH PARTITION tree_low FOR VALUES FROM (0) TO (1000);
	CREATE TABLE tree_high PARTITION OF tree DEFAULT PARTITION BY HASH (id);
	CREATE TABLE "tree 0" PARTITION OF tree_high FOR VALUES WITH (MODULUS 2, REMAINDER 0);
	CREATE TABLE "tree 1" PARTITION OF tree_high FOR VALUES WITH (MODULUS 2, REMAINDER 1);
	CREATE TABLE parent $columns;
	CREATE TABLE child () INHERITS (parent);
	INSERT INTO tree TABLE big1;
	INSERT INTO parent TABLE big1;
	INSERT INTO child (id) VALUES (-1);
	UPDATE parent SET note = (SELECT string_agg(md5(g::text), '') FROM generate_series(1, 500) g)
	WHERE id % 1000 = 0;
	CREATE PUBLICATION also FOR TABLE big1 (id, note) WHERE (id < 10);
	SQL
sql($sub, "CREATE TABLE tree $columns; CREATE TABLE parent $columns");

sync(<<~'TABLES', publication => 'pub, also');
	big1 (id, note) WHERE (id % 3 = 0 OR id > 4990), tree (id, n) WHERE (id % 5 <> 0), ONLY parent
	WITH (publish_via_partition_root)
	TABLES
wait_ready($sub);
cmp_ok(scalar ranges($_), '>', 1, "$_ is copied in ranges")
  for 'big1', 'parent', 'tree_low', 'tree 0', 'tree 1';
is( digest($sub, 'TABLE big1'),
	digest($pub, 'SELECT id, NULL, note, NULL FROM big1 WHERE id % 3 = 0 OR id > 4990 OR id < 10'),
	'two row filters and a column list');
is( digest($sub, 'TABLE tree'),
	digest($pub, 'SELECT id, n, NULL, NULL FROM tree WHERE id % 5 <> 0'),
	'the filter and list of a partitioned table apply to its leaves');
is(digest($sub, 'TABLE parent'), digest($pub, 'TABLE ONLY parent'), 'children are left out');
indexes_ok($sub, 'filters and lists');
unsubscribe($sub);

# Under writes

# In core, a write can fail as a publication of its table is dropped.
sql($pub, 'DROP PUBLICATION pub');
my $writers = start_writers($pub, [qw(big1 tree)], rows => 5000, long_ms => 50);
sync('big1, tree WITH (publish_via_partition_root)');
wait_ready($sub);
stop_writers($writers);
cmp_ok(scalar ranges('big1'), '>', 1, 'a table that is written to is split');
sync_ok($pub, $sub, 'under writes');
indexes_ok($sub, 'under writes');
unsubscribe($sub);

# DDL that queues behind the owner's lock, so that helpers cannot get theirs

for my $node ($pub, $sub)
{
	my $name = 'DDL on the ' . $node->name;
	my $session = open_session($node);

	set_stop_point($sub, $_) for qw(before-helper-part before-part-commit);
	sync('big1');
	wait_stop_point($sub, $_) for qw(before-helper-part before-part-commit);
	send_sql($session, 'BEGIN; LOCK TABLE big1; COMMIT');
	wait_sql($node,
		"SELECT count(*) FROM pg_locks WHERE NOT granted AND relation = 'big1'::regclass", 1);
	clear_stop_point($sub, $_) for qw(before-helper-part before-part-commit);

	is($session->query_safe('SELECT 1'), 1, "$name gets its turn");
	sync_ok($pub, $sub, $name);
	unlike(slurp_file($sub->logfile, $sub_since), qr/ERROR/, "$name causes no error");
	$session->quit;
	unsubscribe($sub);
}

# Where splitting is unsafe or not asked for

create_tables($pub, $sub, prefix => $_, rows => 2000) for qw(triggered published filled);
sql($sub, <<~'SQL');
	CREATE FUNCTION look() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
	CREATE TRIGGER look BEFORE INSERT ON triggered1 FOR EACH ROW EXECUTE FUNCTION look();
	ALTER TABLE triggered1 ENABLE REPLICA TRIGGER look;
	CREATE PUBLICATION onward FOR TABLE published1;
	INSERT INTO filled1 (id) VALUES (0);
	SQL
sync('triggered1, published1, filled1');
wait_ready($sub);
is(scalar ranges('triggered1'), 0, 'a table with a replica trigger is not split');
is(scalar ranges('published1'), 0, 'nor is one that the subscriber publishes');
is(scalar ranges('filled1'), 0, 'nor one that holds rows');
is(sql($sub, 'DELETE FROM filled1 WHERE id = 0 RETURNING id'), 0, 'which it keeps');
tables_equal_ok($pub, $sub, 'unsafe tables');
indexes_ok($sub, 'unsafe tables');
unsubscribe($sub);

for my $case ([ 3, -1 ], [ 3, '1GB' ])
{
	my ($workers, $threshold) = @$case;

	reload_settings(
		$sub,
		max_sync_workers_per_subscription => $workers,
		'syncpool.split_threshold' => $threshold);
	sync('big1');
	wait_ready($sub);
	is(scalar copy_statements($pub, $pub_since, 'big1'),
		1, "one COPY with $workers workers and a threshold of $threshold");
	unsubscribe($sub);
}

done_testing();
