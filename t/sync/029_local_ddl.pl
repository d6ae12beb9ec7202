# Core caches how a publisher's table maps to a local one.  Local DDL must not
# leave those caches sending a row to the wrong place.

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use List::Util qw(any);
use SyncpoolTest;
use Test::More;

my $sub = new_subscriber(conf => 'max_sync_workers_per_subscription = 1');
plan skip_all => 'needs stop points' unless has_stop_points($sub);
my $pub = new_publisher();
my $refresh = 'ALTER SUBSCRIPTION sub REFRESH PUBLICATION';

sql($pub, 'CREATE PUBLICATION pub');
subscribe($pub, $sub);

# Each table gets a second entry in core's relation map, as a partitioned one does.
set_stop_point($sub, 'unmapped-copy', 'off');

# Adds the table, and leaves these statements to its catch-up.
sub refresh_around
{
	my ($table, $changes) = @_;

	set_stop_point($sub, 'after-snapshot', 'wait', $table);
	sql($sub, $refresh);
	wait_stop_point($sub, 'after-snapshot');
	sql($pub, $changes);
	wait_caught_up($pub);
	clear_stop_point($sub, 'after-snapshot');
	return;
}

# Two columns swap their names in the middle of a catch-up.  Whether a stale
# entry shows depends on the hash of the table's OID.
sub columns_kept_apart
{
	my ($table) = @_;

	sql($_, "CREATE TABLE $table (a text, b text)") for $pub, $sub;
	sql($pub, "ALTER PUBLICATION pub ADD TABLE $table");
	set_stop_point($sub, 'after-catchup-commit');
	refresh_around($table, "INSERT INTO $table VALUES ('', '')");
	wait_stop_point($sub, 'after-catchup-commit');
	sql($sub, join ';', map { "ALTER TABLE $table RENAME $_" } 'a TO c', 'b TO a', 'c TO b');
	sql($pub, "INSERT INTO $table VALUES ('a', 'b')");
	clear_stop_point($sub, 'after-catchup-commit');
	wait_ready($sub);
	return sql($sub, "SELECT a || b FROM $table WHERE a <> ''") eq 'ab';
}

# The fingerprint would have the table copied again, which hides a stale entry.
set_stop_point($sub, 'fingerprint', 'off');
is(scalar(grep { columns_kept_apart("kept$_") } 1 .. 8), 8, 'catch-up follows renamed columns');
set_stop_point($sub, 'fresh-map', 'off');
ok( (any { !columns_kept_apart("mixed$_") } 1 .. 40),
	'... but not with the entry of an earlier transaction');
clear_stop_point($sub, $_) for 'fresh-map', 'fingerprint';

# REINDEX CONCURRENTLY is ready to swap the key when a transaction of the catch-up
# begins, and does so while that waits in a trigger.  Reading a table there takes
# in the invalidation, whose effect again depends on the table's OID.
sql($sub, <<~'SQL');
	CREATE FUNCTION gate() RETURNS trigger LANGUAGE plpgsql
	AS 'BEGIN PERFORM pg_advisory_xact_lock(1); PERFORM FROM public.kept2; RETURN NEW; END';
	SQL

sub survives_reindex
{
	my ($prefix) = @_;
	my ($table) = create_tables($pub, $sub, prefix => $prefix);
	my ($gate, $reindex) = map { open_session($sub) } 1, 2;

	sql($sub, <<~"SQL");
		CREATE TRIGGER gate AFTER UPDATE ON $table FOR EACH ROW WHEN (new.id = 1)
		EXECUTE FUNCTION gate();
		ALTER TABLE $table ENABLE REPLICA TRIGGER gate;
		SQL
	sql($pub, "ALTER PUBLICATION pub ADD TABLE $table");
	set_stop_point($sub, 'after-copy-commit');
	refresh_around($table, "UPDATE $table SET n = n + 1");
	wait_stop_point($sub, 'after-copy-commit');

	my $phase = 'SELECT phase FROM pg_stat_progress_create_index';
	$gate->query_safe(
		'SELECT pg_advisory_lock(1); BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
	send_sql($reindex, "REINDEX INDEX CONCURRENTLY ${table}_pkey");
	wait_sql($sub, $phase, 'waiting for old snapshots');
	clear_stop_point($sub, 'after-copy-commit');
	wait_sql($sub, <<~'SQL');
		SELECT waiting_for ~ 'concurrent REINDEX' OR EXISTS
			(SELECT FROM pg_stat_activity WHERE wait_event = 'advisory')
		FROM syncpool.progress
		SQL
	$gate->query_safe('COMMIT');
	wait_sql($sub, "SELECT NOT EXISTS ($phase WHERE phase = 'waiting for old snapshots')");
	$gate->quit;
	$reindex->query_safe('');
	$reindex->quit;
	wait_ready($sub);
	return !differing_tables($pub, $sub, tables => [$table]);
}

is(scalar(grep { survives_reindex("indexed${_}_") } 1 .. 4), 4, 'catch-up waits for a REINDEX');
SKIP:
{
	skip 'core remembers the index from 16 on', 1 if major_version($sub) < 16;
	skip 'core asserts that it is the right one', 1 if sql($sub, 'SHOW debug_assertions') eq 'on';

	set_stop_point($sub, 'reindex', 'off');
	ok((any { !survives_reindex("missed${_}_") } 1 .. 20), '... or else it misses rows');
	clear_stop_point($sub, 'reindex');
}

# The apply worker meets a source and then its successor, and two columns swap names here.
# Which of its two entries core invalidates depends on the hashes of their OIDs.
sub survives_replacement
{
	my ($table) = @_;
	my $create = "CREATE TABLE $table (id int, n int);";
	my $publish = "ALTER PUBLICATION pub ADD TABLE $table;";
	my $insert = "INSERT INTO $table VALUES (1, 2)";

	sql($sub, $create);
	sql($pub, "$create $publish");
	set_stop_point($sub, 'before-snapshot', 'wait', $table);
	sql($sub, $refresh);
	wait_stop_point($sub, 'before-snapshot');
	sql($pub, "$insert; DROP TABLE $table; $create $publish $insert");
	wait_caught_up($pub);
	sql($sub, join ';', map { "ALTER TABLE $table RENAME $_" } 'id TO x', 'n TO id', 'x TO n');
	clear_stop_point($sub, 'before-snapshot');
	wait_ready($sub);
	sql($pub, $insert);
	return !differing_tables($pub, $sub, tables => [$table]);
}

is(scalar(grep { survives_replacement("replaced$_") } 1 .. 5),
	5, 'the apply worker forgets a source that was replaced');
set_stop_point($sub, 'replaced-source', 'off');
ok((any { !survives_replacement("stale$_") } 1 .. 40), '... or else it fills the wrong columns');
clear_stop_point($sub, 'replaced-source');

# Without a key, any index may serve to find rows.
{
	my ($reader, $dropper) = map { open_session($sub) } 1, 2;

	create_tables($pub, $sub, prefix => 'keyless', keyless => 1);
	sql($sub, 'CREATE INDEX doomed ON keyless1 (id)');
	sql($pub, 'ALTER PUBLICATION pub ADD TABLE keyless1');
	$reader->query_safe('BEGIN; LOCK TABLE keyless1 IN ACCESS SHARE MODE');
	send_sql($dropper, 'DROP INDEX CONCURRENTLY doomed');
	wait_sql($sub, "SELECT NOT indisvalid FROM pg_index WHERE indexrelid = 'doomed'::regclass");
	refresh_around('keyless1', 'DELETE FROM keyless1 WHERE id = 1');
	sql_becomes(
		$sub, "SELECT waiting_for ~ 'DROP INDEX on table' FROM syncpool.progress",
		't', 'catch-up waits while an index is being dropped');
	$reader->quit;
	$dropper->query_safe('');
	$dropper->quit;
	wait_ready($sub);
	tables_equal_ok($pub, $sub, '... and goes on afterwards', tables => ['keyless1']);
}

# Both servers rename after the copy.  Returns whether the next row arrives.
my $renamed = 0;

sub row_follows
{
	my ($rename, $new_name) = @_;
	my $n = ++$renamed;

	s/#/$n/g for $rename, $new_name;
	sql($_, "CREATE SCHEMA r$n; CREATE TABLE r$n.t (id int); CREATE TABLE r$n.u (id int)")
	  for $pub, $sub;
	sql($pub, "ALTER PUBLICATION pub ADD TABLE r$n.t, r$n.u");
	set_stop_point($sub, 'after-copy-commit');
	sql($sub, $refresh);
	wait_stop_point($sub, 'after-copy-commit');
	sql($_, $rename) for $pub, $sub;
	sql($pub, "INSERT INTO $new_name VALUES (1)");
	wait_caught_up($pub);
	clear_stop_point($sub, 'after-copy-commit');
	wait_ready($sub);
	return sql($sub, "SELECT count(*) FROM $new_name");
}

my $swap = join ';', map { "ALTER TABLE r#.$_" } 't RENAME TO v', 'u RENAME TO t', 'v RENAME TO u';

is(row_follows('ALTER TABLE r#.t RENAME TO v', 'r#.v'), 1, 'a table is renamed on both servers');
is(row_follows('ALTER SCHEMA r# RENAME TO q#', 'q#.t'), 1, '... or its schema');
is(row_follows($swap, 'r#.u'), 1, '... or two swap their names');

# Changes come from before and after a rename that has yet to be made here.
sql($_, 'CREATE TABLE relabeled (a int)') for $pub, $sub;
sql($pub, 'ALTER PUBLICATION pub ADD TABLE relabeled');
reload_settings($sub, wal_retrieve_retry_interval => '1min');
set_stop_point($sub, 'after-copy-commit');
refresh_around('relabeled', 'INSERT INTO relabeled VALUES (1)');
wait_stop_point($sub, 'after-copy-commit');
sql($pub, 'ALTER TABLE relabeled RENAME a TO b; INSERT INTO relabeled VALUES (2)');
clear_stop_point($sub, 'after-copy-commit');
wait_sql($sub, "SELECT bool_or(last_error ~ 'missing replicated column') FROM syncpool.tables");
reload_settings($sub, wal_retrieve_retry_interval => '100ms');
sql($sub, "ALTER TABLE relabeled RENAME a TO b; SELECT syncpool.retry('sub')");
wait_ready($sub);
tables_equal_ok($pub, $sub, 'a column is renamed there, and later here', tables => ['relabeled']);

# Changes come under a name that has gone to another table here.
sql($_, 'CREATE SCHEMA live; CREATE TABLE live.rotated (id int)') for $pub, $sub;
sql($pub, 'ALTER PUBLICATION pub ADD TABLE live.rotated');
set_stop_point($sub, 'after-copy-commit');
refresh_around('rotated', 'INSERT INTO live.rotated VALUES (1)');
wait_stop_point($sub, 'after-copy-commit');
sql($sub,
	'ALTER SCHEMA live RENAME TO past; CREATE SCHEMA live; CREATE TABLE live.rotated (id int)');
clear_stop_point($sub, 'after-copy-commit');
wait_sql($sub, "SELECT bool_or(last_error ~ 'renamed on the publisher') FROM syncpool.tables");
is(sql($sub, 'SELECT count(*) FROM past.rotated'), 1, 'changes reach a table whatever its name');
sql($sub,
	"DROP SCHEMA live CASCADE; ALTER SCHEMA past RENAME TO live; SELECT syncpool.retry('sub')");
wait_ready($sub);
tables_equal_ok(
	$pub, $sub,
	'... which turns ready once the names agree',
	tables => ['live.rotated']);

# The apply worker has written to a table, and then the name is queued anew.
my $count = 0;

sub rows_after_reuse
{
	my ($replace) = @_;
	my $schema = 's' . ++$count;
	my $create = "CREATE TABLE $schema.t$count (id int)";

	sql($_, "CREATE SCHEMA $schema; $create") for $pub, $sub;
	sql($pub, "ALTER PUBLICATION pub ADD TABLE $schema.t$count");
	refresh_around("t$count", "INSERT INTO $schema.t$count VALUES (1)");
	wait_ready($sub, tables => ["$schema.t$count"]);
	sql($pub, "INSERT INTO $schema.t$count VALUES (2)");
	wait_caught_up($pub);

	sql($sub, $replace->($schema, "$schema.t$count") . "; $create");
	refresh_around("t$count", "INSERT INTO $schema.t$count VALUES (3)");
	wait_ready($sub, tables => ["$schema.t$count"]);
	return sql($sub, "SELECT string_agg(id::text, '' ORDER BY id) FROM $schema.t$count");
}

my $drop = sub { "DROP TABLE $_[1]" };
my $rename_schema = sub { "ALTER SCHEMA $_[0] RENAME TO old_$_[0]; CREATE SCHEMA $_[0]" };

is(rows_after_reuse($drop), '123', 'a table that was dropped and created again');
is(rows_after_reuse(sub { "ALTER TABLE $_[1] RENAME TO old" }), '123', '... or renamed');
reload_settings($sub, 'syncpool.on_unsafe_copy' => 'warning');
set_stop_point($sub, 'name-reuse', 'off');
is(rows_after_reuse($drop), '1233', '... gets a row twice unless the apply worker restarts');
clear_stop_point($sub, 'name-reuse');
reload_settings($sub, 'syncpool.on_unsafe_copy' => 'error');

# A locked table keeps the pool's worker reading one stream, whose entry for the
# old table outlasts the renaming of its schema.
my $holder = open_session($sub);
sql($_, 'CREATE TABLE locked (id int)') for $pub, $sub;
sql($pub, 'ALTER PUBLICATION pub ADD TABLE locked');
$holder->query_safe('BEGIN; LOCK TABLE locked IN SHARE MODE');
is(rows_after_reuse($rename_schema), '123', 'a table whose schema was renamed');

# The same worker meets a partition again, under a source whose key has moved.
sql($sub, <<~'SQL');
	CREATE TABLE parted (id int PRIMARY KEY, n int) PARTITION BY RANGE (id);
	CREATE TABLE part PARTITION OF parted DEFAULT;
	SQL
for my $columns ('id int PRIMARY KEY, n int', 'n int, id int PRIMARY KEY')
{
	sql($pub, <<~"SQL");
		DROP TABLE IF EXISTS parted;
		CREATE TABLE parted ($columns);
		INSERT INTO parted VALUES (1, 1);
		SQL
	sql($sub, "$refresh; TRUNCATE parted");
	sql($pub, 'ALTER PUBLICATION pub ADD TABLE parted');
	refresh_around('parted', 'UPDATE parted SET n = 2');
	wait_ready($sub, tables => ['parted']);
	is(sql($sub, 'TABLE parted'), '1|2', "a partition is updated from ($columns)");
}
$holder->quit;

# The table stays subscribed under its schema's new name, so REFRESH removes nothing.
sql($_, 'CREATE SCHEMA a; CREATE TABLE a.moved (id int)') for $pub, $sub;
sql($pub, 'ALTER PUBLICATION pub ADD TABLE a.moved');
sql($sub, $refresh);
wait_ready($sub);
sql($pub,
	'CREATE SCHEMA b; CREATE TABLE b.moved (id int); ALTER PUBLICATION pub ADD TABLE b.moved');
sql($pub, 'INSERT INTO a.moved VALUES (1)');
wait_caught_up($pub);
sql($sub, "ALTER SCHEMA a RENAME TO b; CREATE SCHEMA a; CREATE TABLE a.moved (id int); $refresh");
wait_ready($sub);
sql($pub, 'INSERT INTO a.moved VALUES (2)');
tables_equal_ok($pub, $sub, 'a schema takes the name of another', tables => ['a.moved']);

my $apply_worker = 'SELECT pid FROM pg_stat_subscription WHERE relid IS NULL';
my $pid = sql($sub, $apply_worker);
sql($_, 'DROP TABLE kept1; CREATE TABLE fresh ()') for $pub, $sub;
sql($pub, 'ALTER PUBLICATION pub ADD TABLE fresh');
sql($sub, $refresh);
wait_ready($sub);
is(sql($sub, $apply_worker), $pid, 'after all that, a new name leaves the apply worker running');

done_testing();
