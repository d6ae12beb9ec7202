# A stage and its indexes, built by one worker and by several
#
# Slow

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use SyncpoolTest;
use Test::More;

my $pub = new_publisher(conf => 'wal_writer_delay = 10ms');
my $sub = new_subscriber(conf => <<~'CONF');
	syncpool.defer_indexes_threshold = 64kB
	syncpool.idle_timeout = 100ms
	max_sync_workers_per_subscription = 3
	allow_in_place_tablespaces = on
	wal_level = logical
	autovacuum = off
	deadlock_timeout = 200ms
	CONF

my @modes = ([ 'one worker', -1 ], [ 'split', '64kB' ]);

# The decoder forms most numerics itself, and must store the bytes that the server would.
{
	sql($_, 'CREATE DATABASE numbers') for $pub, $sub;
	sql($pub, <<~'SQL', db => 'numbers');
		CREATE TABLE numbers AS SELECT n AS free, round(n % 1e8, 2) AS fitted, n % 1e7 AS rounded
		FROM unnest('{0, 1, -1, 1.10, 9999, 10000, -99999999, 1234.5678, 10000.0001}'::numeric[]) m,
			generate_series(-260, 260) e, CAST(m || 'e' || e AS numeric) n
		UNION ALL VALUES ('NaN'::numeric, 'NaN'::numeric, NULL::numeric), ('-Infinity', NULL, 0)
		SQL
	sql($sub, <<~'SQL', db => 'numbers');
		CREATE EXTENSION pg_syncpool;
		CREATE TABLE numbers (free numeric, fitted numeric(10, 2), rounded numeric(11, 3))
		SQL
	subscribe($pub, $sub, db => 'numbers');
	wait_ready($sub, db => 'numbers');

	my $sums =
	  'SELECT sum(hashtext(concat_ws(\' \', free, fitted, round(rounded, 3)))) FROM numbers';
	is(sql($sub, $sums, db => 'numbers'), sql($pub, $sums, db => 'numbers'),
		'numerics: the values');
	is(sql($sub, <<~'SQL', db => 'numbers'), 0, '... and their bytes');
		SELECT count(*) FROM numbers t WHERE NOT t *= t::text::numbers
		SQL
	sql($sub, 'DROP SUBSCRIPTION sub', db => 'numbers');
}

# Each index's file number, which a build after the copy changes.
sub index_files
{
	my ($node) = @_;

	return split /[|\n]/, sql($node, <<~'SQL');
		SELECT relname, relfilenode FROM pg_class
		WHERE relkind = 'i' AND relnamespace = 'public'::regnamespace
		SQL
}

sub publish
{
	my ($name, $tables) = @_;
	sql($pub, "CREATE PUBLICATION $name FOR TABLE $tables");
	return;
}

# The indexes whose files are not those of an earlier index_files().
sub rebuilt_since
{
	my (%before) = @_;
	my %now = index_files($sub);
	return join ' ', grep { $now{$_} != $before{$_} } sort keys %before;
}

# Every kind of index

my $columns = 'id int NOT NULL, code text, span int4range, tags int[], parent int';
sql($pub, <<~"SQL");
	CREATE TABLE kinds ($columns, PRIMARY KEY (id));
	INSERT INTO kinds SELECT g, md5(g::text), int4range(2 * g, 2 * g + 2), ARRAY[g % 10, g], g
	FROM generate_series(1, 2000) g;
	CREATE TABLE tree (LIKE kinds INCLUDING ALL) PARTITION BY RANGE (id);
	CREATE TABLE tree_all PARTITION OF tree DEFAULT;
	CREATE TABLE unlogged (LIKE kinds INCLUDING ALL);
	INSERT INTO tree TABLE kinds;
	INSERT INTO unlogged TABLE kinds;
	SQL
sql($sub, <<~"SQL");
	CREATE TABLESPACE elsewhere LOCATION '';
	CREATE TABLE kinds ($columns, PRIMARY KEY (id), UNIQUE (code), EXCLUDE USING gist (span WITH &&));
	CREATE INDEX kinds_partial ON kinds (parent) INCLUDE (code) WHERE id % 2 = 0;
	CREATE INDEX kinds_expression ON kinds (upper(code) DESC) WITH (fillfactor = 50) TABLESPACE elsewhere;
	CREATE INDEX kinds_gin ON kinds USING gin (tags);
	CREATE INDEX kinds_gist ON kinds USING gist (point(id, id));
	CREATE INDEX kinds_spgist ON kinds USING spgist (reverse(code));
	CREATE INDEX kinds_hash ON kinds USING hash ((id + 1));
	CREATE INDEX kinds_brin ON kinds USING brin ((id + 2)) WITH (pages_per_range = 1);
	ALTER TABLE kinds CLUSTER ON kinds_pkey, REPLICA IDENTITY USING INDEX kinds_pkey;
	COMMENT ON INDEX kinds_gin IS 'kept';

	CREATE TABLE tree ($columns, PRIMARY KEY (id), FOREIGN KEY (parent) REFERENCES kinds)
		PARTITION BY RANGE (id);
	CREATE TABLE tree_low PARTITION OF tree FOR VALUES FROM (MINVALUE) TO (700);
	CREATE TABLE tree_high PARTITION OF tree DEFAULT PARTITION BY HASH (id);
	CREATE TABLE tree_high_0 PARTITION OF tree_high FOR VALUES WITH (MODULUS 2, REMAINDER 0);
	CREATE TABLE tree_high_1 PARTITION OF tree_high FOR VALUES WITH (MODULUS 2, REMAINDER 1);
	CREATE INDEX ON tree (code);
	CREATE UNLOGGED TABLE unlogged ($columns, PRIMARY KEY (id));
	SQL
publish('kinds', 'kinds, tree, unlogged WITH (publish_via_partition_root)');

my $definitions = <<~'SQL';
	SELECT c.oid, relname, pg_get_indexdef(c.oid), reltablespace, obj_description(c.oid), i
	FROM pg_class c JOIN pg_index i ON indexrelid = c.oid
	WHERE relnamespace = 'public'::regnamespace ORDER BY 1;
	SELECT oid, conname, conindid, convalidated FROM pg_constraint
	WHERE connamespace = 'public'::regnamespace ORDER BY 1
	SQL

# amcheck cannot read these, so ask each for rows.
my %searches = (
	kinds_gin => [ 'tags @> ARRAY[3]', 200 ],
	kinds_gist => [ 'point(id, id) <@ box(point(0, 0), point(1500, 1500))', 1500 ],
	kinds_span_excl => [ 'span && int4range(0, 5000)', 2000 ],
	kinds_spgist => [ "reverse(code) IN (reverse(md5('1')), reverse(md5('2000')))", 2 ],
	kinds_hash => [ 'id + 1 IN (2, 1000, 2001)', 3 ],
	kinds_brin => [ 'id + 2 > 102', 1900 ]);

for my $mode (@modes)
{
	my ($name, $split_threshold) = @$mode;
	my $defined = sql($sub, $definitions);
	my %files = index_files($sub);
	my $since = log_position($pub);

	reload_settings($sub, 'syncpool.split_threshold' => $split_threshold);
	subscribe($pub, $sub, publication => 'kinds');
	sync_ok($pub, $sub, $name);

	is(copy_statements($pub, $since, 'kinds') > 1, $name eq 'split',
		"$name: the mode is in effect");
	is( rebuilt_since(%files),
		join(' ', grep { !/^unlogged/ } sort keys %files),
		"$name: every index was built afterwards, but that of an unlogged table");
	is(sql($sub, $definitions), $defined, "$name: indexes and constraints are defined as before");
	indexes_ok($sub, $name);

	for my $index (sort keys %searches)
	{
		my ($condition, $count) = @{ $searches{$index} };
		my $query = "SELECT count(*) FROM kinds WHERE $condition";

		like(sql($sub, "SET enable_seqscan = off; EXPLAIN $query; $query"),
			qr/\b$index\b.*\n$count$/s, "$name: $index finds its rows");
	}

	like(
		sql_error($sub, $_->[0]),
		qr/violates $_->[1] constraint/,
		"$name: the $_->[1] constraint is enforced")
	  for [ 'INSERT INTO tree (id) VALUES (2000)', 'unique' ],
	  [ "INSERT INTO kinds (id, span) VALUES (0, '[9,10)')", 'exclusion' ],
	  [ 'DELETE FROM kinds WHERE id = 5', 'foreign key' ];
	unsubscribe($sub);
}

# Rows that violate a constraint of the subscriber's

sql($sub, 'DROP TABLE tree, unlogged');
publish('one', 'kinds');
for my $mode (@modes)
{
	my ($name, $split_threshold) = @$mode;

	reload_settings($sub, 'syncpool.split_threshold' => $split_threshold);
	sql($pub, "INSERT INTO kinds (id, code) VALUES (-1, md5('1'))");
	subscribe($pub, $sub, publication => 'one');
	my $key = sql($sub, "SELECT md5('1')");
	like(
		wait_until('an error', sub { sql($sub, 'SELECT last_error FROM syncpool.tables') }),
		qr/duplicate key value violates unique constraint "kinds_code_key".*$key/s,
		"$name: a duplicate is reported with its constraint and key");

	sql($pub, "UPDATE kinds SET code = NULL, span = '[9,10)' WHERE id = -1");
	my $error = wait_until('another error', sub { sql($sub, <<~'SQL') });
		SELECT syncpool.retry('sub') AS retried \gset
		SELECT last_error FROM syncpool.tables WHERE last_error !~ 'duplicate key'
		SQL
	like(
		$error,
		qr/conflicting key value violates exclusion constraint "kinds_span_excl"/,
		"$name: so is a conflict");

	sql($pub, 'DELETE FROM kinds WHERE id = -1');
	sql($sub, "SELECT syncpool.retry('sub')");
	sync_ok($pub, $sub, "$name, after violations");
	indexes_ok($sub, "$name, after violations");
	unsubscribe($sub);
}
sql($sub, 'DROP TABLE kinds');

# Where staging is unsafe or not asked for

reload_settings($sub, 'syncpool.split_threshold' => -1);
create_tables($pub, $sub, prefix => $_, rows => 1500)
  for qw(plain filled always replica origin shared deferrable);
create_tables($pub, $sub, prefix => 'small');

# A replica does not check a deferrable constraint.
sql($pub, "UPDATE deferrable1 SET note = 'same' WHERE id < 3");
sql($sub, <<~'SQL');
	INSERT INTO filled1 (id) VALUES (0);
	CREATE FUNCTION look() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
	CREATE TRIGGER look BEFORE INSERT ON always1 FOR EACH ROW EXECUTE FUNCTION look();
	CREATE TRIGGER look BEFORE INSERT ON replica1 FOR EACH ROW EXECUTE FUNCTION look();
	CREATE TRIGGER look BEFORE INSERT ON origin1 FOR EACH ROW EXECUTE FUNCTION look();
	ALTER TABLE always1 ENABLE ALWAYS TRIGGER look;
	ALTER TABLE replica1 ENABLE REPLICA TRIGGER look;
	ALTER TABLE deferrable1 ADD UNIQUE (note) DEFERRABLE;
	SQL
publish('unsafe', 'plain1, filled1, always1, replica1, origin1, shared1, deferrable1, small1');
publish('second', 'shared1');
publish('plain', 'plain1');

my %files = index_files($sub);
subscribe($pub, $sub, name => 'second', publication => 'second', with => 'copy_data = false');
subscribe($pub, $sub, publication => 'unsafe');
wait_ready($sub);
is( rebuilt_since(%files),
	'deferrable1_note_key deferrable1_pkey origin1_pkey plain1_pkey',
	'not staged: rows present, triggers, a second subscription, a small table');
is(sql($sub, 'DELETE FROM filled1 WHERE id = 0 RETURNING id'), 0, 'the local row has stayed');
tables_equal_ok($pub, $sub, 'ordinary loads');
sql($sub, 'ALTER TABLE deferrable1 DROP CONSTRAINT deferrable1_note_key');
indexes_ok($sub, 'ordinary loads');
sql($sub, 'DROP SUBSCRIPTION second');
unsubscribe($sub);

%files = index_files($sub);
reload_settings($sub, 'syncpool.defer_indexes_threshold' => -1);
subscribe($pub, $sub, publication => 'plain');
wait_ready($sub);
is(rebuilt_since(%files), '', 'a threshold of -1 turns staging off');
unsubscribe($sub);
reload_settings($sub, 'syncpool.defer_indexes_threshold' => '64kB');

# A slot of another output plugin must see the rows.
{
	my $decoded = "SELECT count(*) FROM pg_logical_slot_get_changes('other', NULL, NULL)"
	  . " WHERE data ~ '^table public.plain1: INSERT'";

	sql($sub, "SELECT pg_create_logical_replication_slot('other', 'test_decoding')");
	subscribe($pub, $sub, publication => 'plain');
	wait_ready($sub);
	sql_becomes(
		$sub, $decoded =~ s/get_changes/peek_changes/r,
		1500, 'another output plugin sees every row');
	sql($sub, "SELECT pg_drop_replication_slot('other')");
	unsubscribe($sub);
}

# A sort that may not spill

create_tables($pub, $sub, prefix => 'sorted', rows => 20000);
sql($sub, 'CREATE UNIQUE INDEX sorted1_note ON sorted1 (note)');
sql($pub, "UPDATE sorted1 SET note = md5((id % 19999)::text)");
publish('sorted', 'sorted1');
reload_settings($sub, maintenance_work_mem => '1MB', temp_file_limit => '64kB');
subscribe($pub, $sub, publication => 'sorted');
like(
	wait_until('an error', sub { sql($sub, 'SELECT last_error FROM syncpool.tables') }),
	qr/duplicate key value violates unique constraint "sorted1_note"/,
	'with temp_file_limit below the need of the sort, a duplicate is still found');
sql($pub, 'DELETE FROM sorted1 WHERE id = 20000');
sql($sub, "SELECT syncpool.retry('sub')");
wait_ready($sub);
ok(log_count($sub, qr/building index "sorted1_note" row by row/, 0), '... by building row by row');
reload_settings($sub, maintenance_work_mem => '64MB', temp_file_limit => -1);
sync_ok($pub, $sub, 'temp_file_limit');
indexes_ok($sub, 'temp_file_limit');
unsubscribe($sub);

# Others who use the table meanwhile

SKIP:
{
	skip 'needs stop points', 1 unless has_stop_points($sub);

	my $session = open_session($sub);
	my $since;
	my $hold = sub {
		$since = log_position($sub);
		hold_at($pub, $sub, 'after-index-build', undef, publication => 'plain');
	};
	my $inserted = sub { log_count($sub, qr/inserting the staged rows of table "plain1"/, $since) };

	set_stop_point($sub, 'swap-patience', 'off');
	$hold->();
	is(sql($sub, 'SELECT state FROM syncpool.tables'), 'indexing', 'the table shows as indexing');
	is($session->query_safe('BEGIN; SELECT count(*) FROM plain1 WHERE id = 1'),
		0, 'a reader does not wait, and sees no rows yet');

	clear_stop_point($sub, 'after-index-build');
	wait_sql($sub, "SELECT count(*) > 0 FROM syncpool.workers WHERE waiting_for ~ 'pid'");
	is(sql($sub, 'SELECT count(*) FROM plain1 WHERE id = 1'),
		0, 'new readers pass while the pool waits for an old one');
	$session->query_safe('COMMIT');
	sync_ok($pub, $sub, 'after a reader');
	is($inserted->(), 0, 'the stage is swapped in once the reader has gone');
	is( $session->query_safe('SET enable_seqscan = off; SELECT count(*) FROM plain1 WHERE id < 10'),
		9, 'a session that knew the old files reads the new ones');
	clear_stop_point($sub, 'swap-patience');
	unsubscribe($sub);

	$hold->();
	$session->query_safe('BEGIN; SELECT FROM plain1');
	clear_stop_point($sub, 'after-index-build');
	sync_ok($pub, $sub, 'a reader that stays');
	is($inserted->(), 1, 'a reader that stays does not hold up the sync');
	$session->query_safe('COMMIT');
	unsubscribe($sub);

	for my $mode (@modes)
	{
		my ($name, $split_threshold) = @$mode;

		reload_settings($sub, 'syncpool.split_threshold' => $split_threshold);
		$hold->();
		sql($pub, 'UPDATE plain1 SET n = n + 1 WHERE id % 100 = 0');
		sql($sub, 'INSERT INTO plain1 (id) VALUES (0)');
		like(
			sql_error($sub, 'INSERT INTO plain1 (id) VALUES (0)'),
			qr/duplicate key/,
			"$name: the key is enforced meanwhile");
		clear_stop_point($sub, 'after-index-build');
		wait_ready($sub);
		indexes_ok($sub, "$name, with a local row");
		is(sql($sub, 'SET enable_seqscan = off; DELETE FROM plain1 WHERE id = 0 RETURNING id'),
			0, "$name: a row written locally during the load stays");
		sync_ok($pub, $sub, "$name, with changes during the build");
		unsubscribe($sub);

		$hold->();
		sql($sub, 'CREATE PUBLICATION onward FOR TABLE plain1');
		clear_stop_point($sub, 'after-index-build');
		sync_ok($pub, $sub, "$name, published meanwhile");
		is($inserted->(), 1, "$name: a table that is published meanwhile gets ordinary inserts");
		sql($sub, 'DROP PUBLICATION onward');
		unsubscribe($sub);
	}

	# No byte moves while indexes are built, and an overdue build is not taken for done.
	set_stop_point($sub, 'before-index-build');
	subscribe($pub, $sub, publication => 'plain');
	wait_stop_point($sub, 'before-index-build');
	sql_becomes($sub, "SELECT eta >= '1s' FROM syncpool.progress",
		't', 'the eta counts index builds');
	is(sql($sub, 'SELECT stage_bytes BETWEEN 100000 AND 1000000 FROM syncpool.tables'),
		't', 'the view shows the size of the stage');
	clear_stop_point($sub, 'before-index-build');
	wait_ready($sub);
	is(sql($sub, 'SELECT stage_bytes IS NULL FROM syncpool.tables'), 't', '... until it is gone');
	unsubscribe($sub);

	# Between the transactions of a split copy, an index can be built concurrently.
	$since = log_position($sub);
	hold_at($pub, $sub, 'after-index-build', undef, publication => 'plain');
	sql($sub, 'CREATE INDEX CONCURRENTLY late ON plain1 (note)');
	clear_stop_point($sub, 'after-index-build');
	sync_ok($pub, $sub, 'a new index');
	indexes_ok($sub, 'an index that was created meanwhile');
	unsubscribe($sub);

	set_stop_point($sub, 'swap-checks', 'off');
	sql($sub, 'DROP INDEX late');
	$hold->();
	sql($sub, 'INSERT INTO plain1 (id) VALUES (0)');
	clear_stop_point($sub, 'after-index-build');
	wait_ready($sub);
	is(sql($sub, 'SELECT count(*) FROM plain1 WHERE id = 0'),
		0, 'without its checks, the swap would lose a local row');
	$session->quit;
}

done_testing();
