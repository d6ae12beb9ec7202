# syncpool.repair(), and resync() of a table that others reference.

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use SyncpoolTest;
use Test::More;

my $pub = new_publisher();
my $sub = new_subscriber(conf => "client_min_messages = warning\nsyncpool.auto_analyze = off");

sub call
{
	my ($tables, $name) = @_;
	return "SELECT * FROM syncpool.repair('@{[ $name // 'sub' ]}', $tables)";
}

sub repairs_ok
{
	my ($table, $counts, $test_name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	is(sql($sub, call("'$table'") . "; SELECT result FROM syncpool.verify('sub', '$table')"),
		"$table|$counts\nequal", $test_name);
	return;
}

my $common = <<~'SQL';
	CREATE TABLE keyless (n int, j json);
	CREATE TABLE other (id int PRIMARY KEY);
	CREATE TABLE inserts (id int PRIMARY KEY);
	CREATE TABLE parent (id int PRIMARY KEY, pad text);
	CREATE TABLE child (id int PRIMARY KEY REFERENCES parent);
	SQL
sql($pub, $common . <<~'SQL');
	CREATE TABLE keyed (id int PRIMARY KEY, code int, v text);
	CREATE TABLE parts (id int PRIMARY KEY, zone int);
	CREATE TABLE lossy (id int PRIMARY KEY, n numeric);
	INSERT INTO keyed SELECT g, g, 'v' FROM generate_series(1, 100) g;
	INSERT INTO keyless SELECT g / 4, '{}' FROM generate_series(0, 11) g;
	INSERT INTO parts VALUES (1, 1), (2, 2), (3, 1);
	INSERT INTO lossy VALUES (1, 0.004), (2, 1);
	INSERT INTO parent SELECT g, repeat('x', 100) FROM generate_series(1, 5000) g;
	INSERT INTO child VALUES (1);
	CREATE PUBLICATION pub FOR TABLE keyed, keyless, parts, lossy, other, parent, child;
	CREATE PUBLICATION inserts FOR TABLE inserts WITH (publish = 'insert');
	SQL
sql($sub, $common . <<~'SQL');
	CREATE TABLE keyed (mine text DEFAULT 'default', id bigint PRIMARY KEY, code int UNIQUE, v text,
		twice int GENERATED ALWAYS AS (code * 2) STORED);
	CREATE TABLE parts (id int, zone int, mine text) PARTITION BY LIST (zone);
	CREATE TABLE parts_1 PARTITION OF parts FOR VALUES IN (1);
	CREATE TABLE parts_2 (mine text, zone int, id int);
	ALTER TABLE parts ATTACH PARTITION parts_2 FOR VALUES IN (2);
	CREATE TABLE lossy (id int PRIMARY KEY, n numeric(5,2));
	SQL
subscribe($pub, $sub, publication => 'pub, inserts');
wait_ready($sub);

repairs_ok('keyed', '0|0|0', 'a table that is right');

sql($sub, <<~'SQL');
	UPDATE keyed SET mine = 'mine';
	DELETE FROM keyed WHERE id = 1;
	UPDATE keyed SET v = NULL, code = -code WHERE id IN (2, 3);
	INSERT INTO keyed (id, code) VALUES (101, 1), (102, 2), (103, 103);
	CREATE TABLE before AS SELECT id, ctid AS tid, xmin::text AS xid FROM keyed;
	SQL
repairs_ok('keyed', '1|2|3', 'missing, changed and extra rows');
is(sql($sub, <<~'SQL'), "1|default|2\n2|mine|4\n3|mine|6", 'only those are written');
	SELECT id, mine, twice FROM keyed
	WHERE (id, ctid, xmin::text) NOT IN (SELECT * FROM before) ORDER BY 1
	SQL

sql($sub, <<~'SQL');
	UPDATE keyed SET code = NULL WHERE id IN (4, 5);
	UPDATE keyed SET code = 9 - id WHERE id IN (4, 5);
	UPDATE parts SET mine = id;
	UPDATE parts SET zone = 3 - zone WHERE id < 3;
	DELETE FROM keyless WHERE ctid IN ('(0,1)', '(0,2)');
	INSERT INTO keyless VALUES (1, '{}'), (1, '{ }');
	SQL
repairs_ok('keyed', '0|2|0', 'unique values that have changed places');
repairs_ok('parts', '0|2|0', 'rows in the wrong partitions');
is(sql($sub, 'SELECT mine FROM keyed WHERE id IN (4, 5); SELECT mine FROM parts ORDER BY id'),
	"mine\nmine\n1\n2\n3", '... keep their own columns');
repairs_ok('keyless', '2|0|2', 'identical rows of a type without equality');

like(
	sql_error($sub, call("'lossy'")),
	qr/WARNING: .* still differs, as column "n" loses/,
	'a value that the column cannot hold is reported');

# The apply worker fails, and later changes of both tables wait behind it.
sub cause_conflict
{
	my ($id) = @_;
	my $since = log_position($sub);

	sql($sub, "INSERT INTO keyed (id, v) VALUES ($id, 'local')");
	sql($pub, <<~"SQL");
		BEGIN; INSERT INTO keyed VALUES ($id, $id, 'new'); INSERT INTO other VALUES ($id); COMMIT;
		UPDATE keyed SET v = v || '.' WHERE id = 10;
		SQL
	wait_log($sub, qr/duplicate key|conflict detected/, $since);
	return;
}

cause_conflict(200);
repairs_ok('keyed', '0|2|0', 'a conflict');
sql_becomes($sub, 'SELECT count(*) FROM other', '1', '... no longer holds up the apply worker');

sql($sub, 'ALTER SUBSCRIPTION sub SET (disable_on_error)');
wait_ready($sub);
cause_conflict(201);
wait_sql($sub, 'SELECT NOT subenabled FROM pg_subscription');
like(sql_error($sub, call("'keyed'")), qr/WARNING: .* is queued/, 'one that has disabled it');
like(
	sql_error($sub, "SELECT syncpool.set_enabled('sub', false)"),
	qr/"keyed" is being repaired/,
	'core is not given a table that is being repaired');
sql($sub, 'ALTER SUBSCRIPTION sub ENABLE');
sql_becomes($sub, 'SELECT count(*) FROM other', '2', '... is got past once it is enabled');
wait_ready($sub);
sql($sub, 'ALTER SUBSCRIPTION sub SET (disable_on_error = false)');

sql($sub, 'DELETE FROM keyed WHERE id = 7; ALTER TABLE keyed ADD CONSTRAINT no7 CHECK (id <> 7)');
like(
	sql_error($sub, call("'keyed'")),
	qr/could not repair table "keyed" yet: .*"no7"/s,
	'an error reaches the caller');
sql($sub, "ALTER TABLE keyed DROP CONSTRAINT no7; SELECT syncpool.retry('sub')");
sql_becomes($sub, 'SELECT count(*) FROM keyed WHERE id = 7', '1', '... and the pool goes on');
wait_ready($sub);

for my $case (
	[ call("'inserts'"), qr/rightly differ, as the publications leave out/ ],
	[ 'BEGIN; DELETE FROM keyed; ' . call("'keyed'"), qr/in a transaction that has changed it/ ],
	[ 'BEGIN READ ONLY; ' . call("'keyed'"), qr/read-only transaction/ ],
	[ 'BEGIN; ALTER SUBSCRIPTION sub DISABLE; ' . call("'keyed'"), qr/while it is disabled/ ],
	[ 'BEGIN; CREATE ROLE stranger; SET ROLE stranger; ' . call("'keyed'"), qr/must be owner/ ],
	[ call("'before'"), qr/is not in subscription/ ])
{
	like(sql_error($sub, $case->[0]), $case->[1], "refused: $case->[0]");
}

sql($pub, 'CREATE TABLE secret (id int PRIMARY KEY); INSERT INTO secret VALUES (42)');
sql($sub, 'ALTER TABLE other RENAME TO secret');
like(sql_error($sub, call("'secret'")), qr/no publication .* has/, 'refused: an unpublished name');
sql($sub, 'ALTER TABLE secret RENAME TO other');

sql($pub, 'CREATE PUBLICATION second FOR TABLE other');
subscribe($pub, $sub, name => 'second', publication => 'second', with => 'copy_data = false');
like(sql_error($sub, call("'other'")), qr/another subscription/, 'refused: a second source');
sql($sub, 'DROP SUBSCRIPTION second');
unlike(table_states($sub), qr/[idf]/, 'a refusal leaves every table ready');

SKIP:
{
	skip 'needs stop points', 7 unless has_stop_points($sub);

	my $session = open_session($sub);
	my $during = sub {
		my ($point, $meanwhile) = @_;

		sql($sub, "UPDATE keyed SET v = 'wrong' WHERE id IN (20, 21, 22)");
		set_stop_point($sub, $point);
		send_sql($session, call("'keyed'"));
		wait_stop_point($sub, $point);
		$meanwhile->();
		clear_stop_point($sub, $point);
		return $session->query_safe("SELECT result FROM syncpool.verify('sub', 'keyed')");
	};

	is( $during->(
			'before-repair-writes',
			sub {
				sql($pub,
					"UPDATE keyed SET v = 'later' WHERE id = 20; INSERT INTO other VALUES (1)");
				sql_becomes($sub, 'SELECT count(*) FROM other', '3', 'others keep replicating');
				sql($sub, "UPDATE keyed SET mine = 'now' WHERE id = 21");
				sql($sub, 'DELETE FROM keyed WHERE id = 22');
			}),
		"keyed|0|3|0\nequal",
		'changes on both sides during the repair');
	is(sql($sub, 'SELECT mine FROM keyed WHERE id = 21'), 'now', '... are kept');

	# The stream does not carry this, so the first repair cannot be caught up.
	is( $during->(
			'after-copy-commit',
			sub { sql($pub, 'ALTER TABLE keyed ALTER v TYPE text USING upper(v)') }),
		"keyed|0|105|0\nequal",
		'a repair that has gone stale is made again');
	is(sql($sub, 'SELECT mine FROM keyed WHERE id = 21'), 'now', '... without emptying the table');

	# The apply worker has seen the table as ready, and a row comes for catch-up.
	my $copies_of = sub {
		my ($n) = @_;

		sql($pub, "INSERT INTO keyless VALUES (-1, '{}')");
		wait_caught_up($pub);
		set_stop_point($sub, 'after-copy-commit');
		send_sql($session, call("'keyless'"));
		wait_stop_point($sub, 'after-copy-commit');
		sql($pub, "INSERT INTO keyless VALUES ($n, '{}')");
		wait_caught_up($pub);
		clear_stop_point($sub, 'after-copy-commit');
		$session->query('SELECT');
		wait_ready($sub);
		return sql($sub, "SELECT count(*) FROM keyless WHERE n = $n");
	};

	set_stop_point($sub, 'repair-stops-apply', 'off');
	is($copies_of->(1000), 2, 'unguarded: the apply worker writes beside the pool');
	clear_stop_point($sub, 'repair-stops-apply');
	is($copies_of->(1001), 1, 'a row that comes during the repair arrives once');
	$session->quit;
}

# A repair is forgotten once its table is queued anew.
my $size = "SELECT pg_total_relation_size('parent')";
my $first = sql($sub, $size);
repairs_ok('parent', '0|0|0', 'a table that others reference');
for (1 .. 2)
{
	sql($sub, "SELECT syncpool.resync('sub', 'parent')");
	wait_ready($sub);
}
is(sql($sub, "SELECT count(*) FROM syncpool.repair_catalog WHERE relid = 'parent'::regclass"),
	'0', 'resync() is no repair');
cmp_ok(sql($sub, $size), '<', 1.2 * $first, '... and leaves no dead rows behind');

sync_ok($pub, $sub, 'in the end', tables => [qw(keyless other parent child)]);
done_testing();
