# What is published, and how columns are matched: the pool gives core's rows.

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use SyncpoolTest;
use Test::More;

my ($pub, $sub) = new_trial_nodes();

sub ids
{
	my ($trial, $table) = @_;
	return $trial->query("SELECT string_agg(id::text, ' ' ORDER BY id) FROM $table");
}

sub for_each
{
	my ($sql, @tables) = @_;
	return join('', map { $sql =~ s/%/$_/gr } @tables);
}

{
	my $trial = new_trial($pub, $sub, 'publications');
	my @plain =
	  qw(either unfiltered listed inserts no_inserts whole.plain whole.filtered parent child);
	my @roots = qw(via_root via_leaves via_both via_middle whole.tree);

	$trial->everywhere('CREATE SCHEMA whole;'
		  . for_each('CREATE TABLE % (id int PRIMARY KEY, a text, b text);', @plain, 'unpublished')
		  . 'ALTER TABLE child INHERIT parent; ALTER TABLE unpublished INHERIT parent;'
		  . for_each(<<~'SQL', @roots));
		CREATE TABLE % (id int PRIMARY KEY, a text, b text) PARTITION BY RANGE (id);
		CREATE TABLE %_low PARTITION OF % FOR VALUES FROM (0) TO (4);
		CREATE TABLE %_high PARTITION OF % DEFAULT PARTITION BY RANGE (id);
		CREATE TABLE %_leaf PARTITION OF %_high DEFAULT;
		SQL
	$trial->on_publisher(
		for_each("INSERT INTO % SELECT g, 'a', 'b' FROM generate_series(1, 6) g;", @plain, @roots)
		  . <<~'SQL');
		INSERT INTO unpublished VALUES (99);
		CREATE PUBLICATION p1 FOR TABLE either WHERE (id < 2 OR id = 8), unfiltered WHERE (id < 2),
			listed (id, b) WHERE (id > 4), whole.filtered WHERE (id < 2), ONLY parent WHERE (id <> 3),
			child, via_leaves, via_leaves_low WHERE (id = 1), via_both_low WHERE (id = 1);
		CREATE PUBLICATION p2 FOR TABLE either WHERE (id > 5 AND id < 8), unfiltered,
			TABLES IN SCHEMA whole;
		CREATE PUBLICATION p3 FOR TABLE via_root (id, a) WHERE (id > 2), via_root_low WHERE (id = 1),
			via_both WHERE (id > 1), via_middle_high WHERE (id <> 5)
			WITH (publish_via_partition_root);
		CREATE PUBLICATION p4 FOR TABLE inserts, listed (b, id) WHERE (id = 1)
			WITH (publish = 'insert');
		CREATE PUBLICATION p5 FOR TABLE no_inserts WITH (publish = 'update, delete');
		CREATE PUBLICATION unused FOR TABLE either, listed;
		SQL

	# Before 16, core subscribes to both the root and the leaf, and fails on duplicates.
	$trial->on_publisher('ALTER PUBLICATION p1 DROP TABLE via_both_low')
	  if major_version($sub) < 16;

	$trial->sync_ok(
		publication => 'p1, p2, p3, p4, p5',
		changes => for_each(<<~'SQL', grep { $_ ne 'parent' } @plain, @roots) . <<~'SQL');
			INSERT INTO % VALUES (7, 'new', 'new');
			UPDATE % SET id = 8, a = 'moved' WHERE id = 2;
			UPDATE % SET id = 9, b = 'moved' WHERE id = 6;
			DELETE FROM % WHERE id = 5;
			SQL
			INSERT INTO parent VALUES (10);
			INSERT INTO unpublished VALUES (98);
			TRUNCATE inserts;
			SQL

	is(ids($trial, 'either'), '1 7 8', 'row filters are combined');
	is(ids($trial, $_), '1 3 4 7 8 9', "a wider publication lifts the filter of $_")
	  for qw(unfiltered whole.filtered);
	is($trial->query('SELECT count(a), count(b) FROM listed'), '0|4', 'a column list');
	is(ids($trial, 'inserts'), '1 2 3 4 5 6 7', 'only inserts are published');
	is(ids($trial, 'no_inserts'), '1 3 4 8 9', 'the copy ignores "publish"');
	is(ids($trial, 'ONLY parent'), '1 2 4 5 6 10', "a parent gets none of its children's rows");
	is(ids($trial, 'via_root'), '3 4 7 8 9', "via the root, the root's filter counts");
	is(ids($trial, 'via_leaves_low'), '1', "otherwise the leaf's does");
}

for my $binary (qw(false true))
{
	my $trial = new_trial($pub, $sub, "binary_$binary");

	$trial->everywhere(<<~'SQL');
		CREATE TYPE mood AS ENUM ('low', 'high');
		CREATE TYPE pair AS (n int, m mood);
		CREATE DOMAIN positive AS int CHECK (VALUE > 0);
		CREATE TABLE custom (id positive PRIMARY KEY, m mood[], p pair, r int4range, v tsvector);
		CREATE TABLE builtin (id int PRIMARY KEY, f float8, n numeric, t text, b bytea, j jsonb,
			d date, at timestamptz, i interval, a int[], u uuid, ip inet, bits varbit);
		CREATE TABLE no_columns ();
		CREATE TABLE empty (id int PRIMARY KEY);
		CREATE TABLE identity (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, a text);
		CREATE TABLE toasted (id int PRIMARY KEY, n int, big text);
		CREATE TABLE toasted_full (LIKE toasted);
		ALTER TABLE toasted ALTER big SET STORAGE external;
		ALTER TABLE toasted_full ALTER big SET STORAGE external, REPLICA IDENTITY FULL;
		CREATE TABLE by_index (id int NOT NULL, a text);
		CREATE UNIQUE INDEX by_index_id ON by_index (id);
		ALTER TABLE by_index REPLICA IDENTITY USING INDEX by_index_id;
		CREATE TABLE tree (id int PRIMARY KEY) PARTITION BY HASH (id);
		CREATE TABLE tree_0 PARTITION OF tree FOR VALUES WITH (MODULUS 2, REMAINDER 0);
		CREATE TABLE tree_1 PARTITION OF tree FOR VALUES WITH (MODULUS 2, REMAINDER 1);
		SQL
	$trial->on_subscribers(<<~'SQL');
		CREATE TABLE generated (id int PRIMARY KEY, n int, g int GENERATED ALWAYS AS (n * 3) STORED);
		CREATE TABLE shuffled (gone int, b text, extra text DEFAULT 'local', serial serial, a text,
			id int PRIMARY KEY);
		ALTER TABLE shuffled DROP gone;
		CREATE TABLE narrower (id int PRIMARY KEY, n numeric(4, 1), at timestamp(0), c char(4));
		SQL
	$trial->on_publisher(<<~'SQL');
		CREATE TABLE generated (id int PRIMARY KEY, g int GENERATED ALWAYS AS (n * 2) STORED, n int);
		CREATE TABLE shuffled (id int PRIMARY KEY, a text, gone int, b text);
		ALTER TABLE shuffled DROP gone;
		CREATE TABLE narrower (id int PRIMARY KEY, n numeric, at timestamp, c char(2));

		CREATE PROCEDURE fill(k int) LANGUAGE sql AS $$
			INSERT INTO custom VALUES (k, '{low,NULL}', (k, 'high'), '[1,5)', 'a:1 b');
			INSERT INTO builtin VALUES (k, '-0', 'NaN', E'\\.\n\t\\N\r', '\x00ff', '{"a": [1.50]}',
				'infinity', '4713-01-01 BC', '-1 mon 2 days', '[0:1]={1,NULL}', gen_random_uuid(),
				'::1/64', '101');
			INSERT INTO builtin (id, t) VALUES (-k, '\.');
			INSERT INTO no_columns DEFAULT VALUES;
			INSERT INTO identity OVERRIDING SYSTEM VALUE VALUES (k * 100, 'a');
			INSERT INTO toasted VALUES (k, 0, repeat(md5(k::text), 5000));
			INSERT INTO toasted_full SELECT 1, 0, repeat('x', 5000) FROM generate_series(1, 2);
			INSERT INTO by_index VALUES (k, 'a');
			INSERT INTO tree VALUES (k);
			INSERT INTO generated (id, n) VALUES (k, k);
			INSERT INTO shuffled VALUES (k, 'a', 'b');
			INSERT INTO narrower VALUES (k, 1.26, '2020-01-01 00:00:00.7', 'c');
		$$;
		CALL fill(1);
		CALL fill(2);
		CREATE PUBLICATION pub FOR ALL TABLES WITH (publish_via_partition_root);
		SQL

	# Binary input cannot convert.
	if ($binary eq 'false')
	{
		$trial->on_subscribers(
			'CREATE TABLE retyped (id bigint PRIMARY KEY, a int, b text, c jsonb, d text[])');
		$trial->on_publisher(<<~'SQL');
			CREATE TABLE retyped (id int PRIMARY KEY, a text, b date, c json, d int[]);
			INSERT INTO retyped VALUES (1, '007', '2020-02-03', '{"b":1,  "a":2}', '{1}');
			SQL
	}

	$trial->sync_ok(
		with => "binary = $binary",
		changes => ($binary eq 'false' ? "UPDATE retyped SET id = 2, a = '08';" : '') . <<~'SQL');
			CALL fill(3);
			UPDATE toasted SET n = 1;
			UPDATE toasted SET id = 4 WHERE id = 1;
			UPDATE toasted_full SET n = 1 WHERE ctid = (SELECT min(ctid) FROM toasted_full);
			DELETE FROM toasted_full WHERE ctid = (SELECT min(ctid) FROM toasted_full);
			UPDATE by_index SET id = 4 WHERE id = 1;
			UPDATE generated SET n = 10 WHERE id = 1;
			UPDATE shuffled SET a = NULL WHERE id = 1;
			UPDATE identity SET a = 'changed';
			UPDATE custom SET p.n = 7;
			DELETE FROM builtin WHERE id = 2;
			SQL

	is($trial->query(<<~'SQL'), "3\n480000\n6 9 30\n1,,b,local\n600", "binary = $binary: contents");
		SELECT count(*) FROM no_columns;
		SELECT sum(length(big)) FROM toasted;
		SELECT string_agg(g::text, ' ' ORDER BY g) FROM generated;
		SELECT format('%s,%s,%s,%s', id, a, b, extra) FROM shuffled WHERE id = 1;
		SELECT sum(id) FROM identity;
		SQL
}

SKIP:
{
	skip 'generated columns are published from 18 on', 4 if major_version($sub) < 18;

	my $trial = new_trial($pub, $sub, 'generated');
	my @tables = qw(by_option by_list not_at_all);

	$trial->on_subscribers(for_each('CREATE TABLE % (id int PRIMARY KEY, s int, v int);', @tables));
	$trial->on_publisher(for_each(<<~'SQL', @tables) . <<~'SQL');
		CREATE TABLE % (id int PRIMARY KEY, s int GENERATED ALWAYS AS (id * 2) STORED,
			v int GENERATED ALWAYS AS (id * 3) VIRTUAL);
		INSERT INTO % VALUES (1);
		SQL
		CREATE PUBLICATION p1 FOR TABLE by_option WITH (publish_generated_columns = stored);
		CREATE PUBLICATION p2 FOR TABLE by_list (id, s), not_at_all;
		SQL
	$trial->sync_ok(
		publication => 'p1, p2',
		changes => for_each('INSERT INTO % VALUES (2);', @tables));
	is($trial->query(for_each('SELECT sum(s), sum(v) FROM %;', @tables)),
		"6|\n6|\n|", 'stored columns come if they are published');
}

done_testing();
