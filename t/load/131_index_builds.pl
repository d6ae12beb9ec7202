# Large indexes: sorted in parts by several workers, gathered by hash, and the costliest first

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use List::Util qw(uniq);
use PostgreSQL::Test::Utils;
use SyncpoolTest;
use Test::More;

my $pub = new_publisher();
my $sub = new_subscriber(conf => <<~'CONF');
	syncpool.split_threshold = 128kB
	syncpool.idle_timeout = 100ms
	syncpool.auto_analyze = off
	max_sync_workers_per_subscription = 3
	maintenance_work_mem = 1MB
	wal_retrieve_retry_interval = 100ms
	autovacuum = off
	CONF
plan skip_all => 'needs stop points' unless has_stop_points($sub);

my ($collation) = create_collations($sub);
my $columns = 'id int, word text, twin text, tags text[], amounts numeric[], doc jsonb';

# Only the first and the last row have the same twin.  A few words are too long to presort.
sql($pub, <<~"SQL");
	CREATE TABLE t ($columns);
	INSERT INTO t SELECT g, repeat(md5(g::text), CASE g % 5000 WHEN 0 THEN 999 ELSE 1 END),
		md5((g % 39999)::text),
		CASE g % 100 WHEN 0 THEN NULL WHEN 1 THEN '{}' WHEN 2 THEN '{NULL, a, NULL}'
			ELSE ARRAY['a', 'Tag' || g % 7, 'a', 'tag' || g % 3000] END,
		CASE g % 3 WHEN 0 THEN '{1.0, 1.00}'::numeric[] WHEN 1 THEN '{1.000}' ELSE '{2}' END,
		jsonb_build_object('own', g, 'k' || g % 9, true)
	FROM generate_series(1, 40000) g;
	SQL
sql($sub, <<~'SQL');
	CREATE EXTENSION amcheck;
	CREATE ROLE keeper;
	GRANT pg_read_all_stats TO keeper;
	CREATE FUNCTION checked(word text, failing text) RETURNS text IMMUTABLE LANGUAGE plpgsql AS $$
	BEGIN
		ASSERT current_user = 'keeper';
		IF word LIKE '00%' THEN
			ASSERT (SELECT query NOT LIKE failing FROM pg_stat_get_activity(pg_backend_pid())),
				'this worker fails';
		END IF;
		RETURN word;
	END $$;
	SQL

my $since;

sub start
{
	my ($indexes) = @_;

	sql($sub, <<~"SQL");
		DROP SUBSCRIPTION IF EXISTS sub;
		DROP TABLE IF EXISTS t;
		CREATE TABLE t ($columns);
		ALTER TABLE t OWNER TO keeper;
		$indexes
		SQL
	$since = log_position($sub);
	subscribe($pub, $sub);
	return;
}

# Returns the helpers' PIDs once all three workers have a piece of the phase.
sub all_arrive
{
	my ($point) = @_;

	wait_until("three workers at $point", sub { arrivals($sub, $point, $since) >= 3 });
	return split /\n/, sql($sub, "SELECT pid FROM syncpool.workers WHERE task = 'part'");
}

sub sound_ok
{
	my ($name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	wait_ready($sub);
	is(sql($sub, <<~'SQL'), '|40000', "$name: the index is whole, and knows its size");
		SELECT bt_index_parent_check(oid, true, true), reltuples FROM pg_class WHERE relname = 'i'
		SQL
	return;
}

for my $case (
	[ 'ranges of keys', "(word COLLATE $collation)", 'before-sort-scan', 'before-sort-part' ],
	[ 'equal keys', "((left(word, 1)) COLLATE $collation DESC)", 'before-sort-scan' ],
	[ 'ranges of blocks', '(id) INCLUDE (twin)', 'before-sort-part' ],
	[ 'a type that has no presort', '(amounts)', 'before-sort-part' ])
{
	my ($name, $keys, @points) = @$case;

	set_stop_point($sub, $_) for @points;
	start("CREATE INDEX i ON t $keys");
	for my $point (@points)
	{
		is(scalar(() = all_arrive($point)), 2, "$name: both idle workers help at $point");
		clear_stop_point($sub, $point);
	}
	sound_ok($name);
	is(log_count($sub, qr/could not help/, $since), 0, "$name: no helper failed");
}

# The table's own worker has the costlier index, which waits until a helper has begun the other.
my $gate = open_session($sub);
$gate->query_safe('SELECT pg_advisory_lock(1)');
set_stop_point($sub, 'before-sort-scan');
start(<<~"SQL");
	CREATE FUNCTION gated(id int) RETURNS int[] IMMUTABLE LANGUAGE plpgsql
	AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN ARRAY[id]; END';
	CREATE INDEX ON t USING gin (gated(id)) WHERE id = 1;
	CREATE INDEX i ON t (word COLLATE $collation);
	SQL
wait_stop_point($sub, 'before-sort-scan');
$gate->quit;
all_arrive('before-sort-scan');
clear_stop_point($sub, 'before-sort-scan');
sound_ok('a worker helps its helper');

for my $point (qw(before-sort-scan before-sort-part))
{
	set_stop_point($sub, $point);
	start("CREATE INDEX i ON t (checked(word, 'never') COLLATE $collation)");
	sql($sub, 'SELECT pg_terminate_backend(' . (all_arrive($point))[0] . ')');
	clear_stop_point($sub, $point);
	sound_ok("a helper ends at $point");
}

set_stop_point($sub, 'before-sort-scan');
start("CREATE INDEX i ON t (checked(word, 'indexing a part%') COLLATE $collation)");
all_arrive('before-sort-scan');
clear_stop_point($sub, 'before-sort-scan');
sound_ok('the helpers fail');
ok(log_count($sub, qr/could not help to sort an index: this worker fails/, $since),
	'... and say so');
is(log_count($sub, qr/ERROR/, $since), 0, '... and the builder does without them');

# The twins meet in one part if the parts are ranges of keys, and otherwise in the merge.
for my $key ("twin COLLATE $collation", 'twin COLLATE "C"')
{
	start("CREATE UNIQUE INDEX i ON t ($key)");
	wait_sql($sub, 'SELECT last_error IS NOT NULL FROM syncpool.tables');
	like(
		sql($sub, 'SELECT last_error FROM syncpool.tables'),
		qr/duplicate key value violates unique constraint "i"/,
		"a duplicate in $key is found");
}

# GIN, with more keys than fit in memory

start(<<~"SQL");
	CREATE INDEX ON t USING gin (tags COLLATE $collation, amounts);
	CREATE INDEX ON t USING gin (doc);
	CREATE INDEX ON t USING gin (to_tsvector('simple', twin)) WHERE id > 9;
	SQL
wait_ready($sub);
for my $condition (
	(map { "tags COLLATE $collation $_" } "@> '{a}'", "&& '{Tag3, tag77}'", "= '{}'", "@> '{}'"),
	"amounts @> '{1}'",
	"doc ? 'k3'",
	q(doc @> '{"own": 31234}'),
	"to_tsvector('simple', twin) @@ md5('77')::tsquery AND id > 9")
{
	my $query = "SELECT count(*), sum(id) FROM t WHERE $condition";
	my $found = sql($sub, <<~"SQL");
		BEGIN;
		SET LOCAL enable_seqscan = off;
		EXPLAIN $query;
		$query;
		COMMIT;
		SQL
	my $expected = sql($pub, $query =~ s/COLLATE \S+//r);

	like($found, qr/Bitmap Index Scan.*\n\Q$expected\E$/s, "GIN finds $condition");
}
is( sql($sub,
		<<~'SQL') =~ s/\n//gr, '', 'amcheck passes the GIN indexes') if major_version($sub) >= 18;
	SELECT gin_index_check(indexrelid) FROM pg_index WHERE indrelid = 't'::regclass
	SQL

# Order

sql($sub, 'DROP SUBSCRIPTION sub');
reload_settings($sub, max_sync_workers_per_subscription => 1);
sql($_, 'DROP TABLE t; CREATE TABLE larger (id int); CREATE TABLE smaller (id int)') for $pub, $sub;
sql($pub, <<~'SQL');
	INSERT INTO larger SELECT generate_series(1, 9000);
	INSERT INTO smaller SELECT generate_series(1, 7000);
	SQL
sql($sub, <<~'SQL');
	CREATE FUNCTION noted(id int, name text) RETURNS int IMMUTABLE LANGUAGE plpgsql
	AS $$ BEGIN IF id = 1 THEN RAISE LOG 'building %', name; END IF; RETURN id; END $$;
	CREATE INDEX ON larger (noted(id, 'last'));
	CREATE INDEX ON smaller (noted(id, 'number'));
	CREATE INDEX ON smaller ((noted(id, 'text')::text));
	CREATE INDEX ON smaller USING gin ((ARRAY[noted(id, 'gin')]));
	SQL
$since = log_position($sub);
subscribe($pub, $sub);
sync_ok($pub, $sub, 'two tables');
is_deeply(
	[ uniq slurp_file($sub->logfile, $since) =~ /LOG: +building (\w+)/g ],
	[qw(gin text number last)],
	'the costliest table and index come first');

# A worker that comes free helps to copy that table, and leaves a much cheaper one for later.
sql($sub, 'DROP SUBSCRIPTION sub; TRUNCATE larger, smaller; DROP INDEX larger_noted_idx');
set_stop_point($sub, 'before-part-commit', 'wait', 'smaller');
$since = log_position($sub);
subscribe($pub, $sub);
wait_stop_point($sub, 'before-part-commit');
reload_settings($sub, max_sync_workers_per_subscription => 2);
wait_until('a helper', sub { arrivals($sub, 'before-part-commit', $since) == 2 });
is(sql($sub, "SELECT state FROM syncpool.tables WHERE relid = 'larger'::regclass"),
	'queued', 'the rows of the costliest table come before another table');
clear_stop_point($sub, 'before-part-commit');
sync_ok($pub, $sub, 'with that help');

done_testing();
