# A copy in rounds believes the stream, and not a fetch, about which keys have rows

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use SyncpoolTest;
use Test::More;

my $sub = new_subscriber(conf => <<~'CONF');
	max_sync_workers_per_subscription = 1
	syncpool.auto_analyze = off
	syncpool.split_threshold = 128kB
	syncpool.max_snapshot_age = 0
	CONF
plan skip_all => 'needs stop points' unless has_stop_points($sub);
my $pub = new_publisher(conf => 'autovacuum = off');

my $create = 'CREATE TABLE t (id text PRIMARY KEY, n int, pad text) WITH (fillfactor = 50)';
my $fill = "INSERT INTO t SELECT g, g, repeat('x', 60) FROM generate_series(1, 1500) g";

# Syncs table t, with "before" run before its first snapshot and "changes" after its first
# round, or after its copy if that has none.  Returns whether it ends equal, and why it was
# started over, if it was.
sub outcome
{
	my (%opt) = @_;
	my $since = log_position($sub);
	my %db = (db => $opt{db} // 'postgres');
	my @points = qw(after-round after-copy-commit);

	sql($sub, $create);
	sql($pub, "$create; $fill; @{[ $opt{first} // '' ]}", %db);
	hold_at($pub, $sub, 'before-snapshot', undef, pub_db => $db{db});
	sql($pub, $opt{before}, %db) if $opt{before};
	set_stop_point($sub, $_) for @points;
	clear_stop_point($sub, 'before-snapshot');
	wait_log($sub, qr/"after-(round|copy-commit)" reached/, $since);
	sql($pub, "SET enable_indexscan = off; SET enable_bitmapscan = off; $opt{changes}", %db);
	clear_stop_point($sub, $_) for @points;
	wait_ready($sub);
	wait_caught_up($pub, pub_db => $db{db});

	my $rows = "SET client_encoding = UTF8; SELECT * FROM t ORDER BY n, convert_to(id, 'UTF8')";
	my $differs = sql($pub, $rows, %db) ne sql($sub, $rows);
	my $log = PostgreSQL::Test::Utils::slurp_file($sub->logfile, $since);
	sql($sub, 'DROP SUBSCRIPTION sub; DROP TABLE t');
	sql($pub, 'DROP TABLE t', %db);
	return join ': ', $differs ? 'wrong' : 'exact', $log =~ /will be copied again, as (.*)/g;
}

# As after a change of its collation, the index is searched in another order than it has.
my %outdated = (
	first => "UPDATE pg_index SET indoption = '1' WHERE indrelid = 't'::regclass; ANALYZE t",
	changes => 'UPDATE t SET n = 0 WHERE n % 500 = 7');
like(
	outcome(%outdated),
	qr/^exact: the publisher does not find changed rows[^:]*$/,
	'an outdated index: the table is copied once more');
set_stop_point($sub, 'fetch-count', 'off');
is(outcome(%outdated), 'wrong', 'unguarded: the updated rows are lost');
clear_stop_point($sub, 'fetch-count');

# Such an index also lets a key in twice, which no fetch would show.
sql($pub,
	"CREATE DATABASE moved; UPDATE pg_database SET datcollversion = '1' WHERE datname = 'moved'");
my $since = log_position($pub);
is(outcome(%outdated, db => 'moved'), 'exact', 'a collation that is known to have changed');
is(log_count($pub, qr/COPY .* IN \(SELECT/, $since), 0, '... and no key is fetched');

sql($sub, $create);
sql($pub,
	"$create; $fill; $outdated{first}; CREATE PUBLICATION few FOR TABLE t WHERE (id IN ('7', '1007'))"
);
subscribe($pub, $sub, publication => 'few');
wait_ready($sub);
is(sql($sub, 'SELECT count(*) FROM t'), 2,
	'a row filter on text does not go through such an index');
sql($sub, 'DROP SUBSCRIPTION sub; DROP TABLE t');
sql($pub, 'DROP TABLE t');

# EUC_JP has two codes for this sign, and UTF8 converts back to the other.
sql($pub, "CREATE DATABASE japanese ENCODING 'EUC_JP' TEMPLATE template0");
is( outcome(
		db => 'japanese',
		first => "UPDATE t SET id = convert_from('\\xadf0', 'EUC_JP') || id WHERE n <= 5",
		changes => 'UPDATE t SET n = 0 WHERE n <= 5'),
	'exact',
	'keys that do not convert back are never fetched');

# None of these is a mismatch.
my $comings_and_goings = <<~'SQL';
	DELETE FROM t WHERE n = 1; INSERT INTO t VALUES ('1', 1);
	INSERT INTO t VALUES ('new', 0); DELETE FROM t WHERE id = 'new';
	BEGIN; DELETE FROM t WHERE n = 2; INSERT INTO t VALUES ('2', 2); DELETE FROM t WHERE n = 2; COMMIT;
	UPDATE t SET id = 'moved' WHERE n = 3; UPDATE t SET id = '3' WHERE n = 4; UPDATE t SET pad = '' WHERE n = 5
	SQL
is(outcome(changes => $comings_and_goings), 'exact', 'keys that come and go');
is(outcome(first => 'ALTER TABLE t REPLICA IDENTITY FULL', changes => $comings_and_goings),
	'exact', '... under a full replica identity');

sql($pub, 'DROP PUBLICATION pub');
is( outcome(
		first => 'CREATE PUBLICATION pub FOR TABLE t',
		before => "INSERT INTO t VALUES ('gone'); TRUNCATE t; $fill",
		changes => $comings_and_goings),
	'exact',
	'a row that was truncated before the first snapshot');

done_testing();
