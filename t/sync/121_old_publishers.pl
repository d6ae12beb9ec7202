# All that the extension does, from publishers on 12 and 13
#
# Needs servers: 12 13

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use SyncpoolTest;
use Test::More;

my $sub =
  new_subscriber(conf => "syncpool.split_threshold = 1MB\nsyncpool.max_snapshot_age = 50ms");
plan skip_all => 'needs stop points' unless has_stop_points($sub);

my $schema = <<~'SQL';
	CREATE TABLE large (id serial PRIMARY KEY, filler text);
	CREATE TABLE priced (id int PRIMARY KEY, price %s, span interval);
	CREATE TABLE loose (j json, n numeric);
	CREATE TABLE late (id int PRIMARY KEY);
	SQL
sql($sub, sprintf($schema, 'numeric(8,2)'));

my $verdicts = "SELECT string_agg(relid || ' ' || result, ', ') FROM syncpool.verify('sub')";

sub try_version
{
	my ($version) = @_;
	my $pub = new_publisher(
		name => "publisher$version",
		version => $version,
		conf => 'max_prepared_transactions = 1');

	sql($sub, 'TRUNCATE large, priced, loose, late RESTART IDENTITY');
	sql($pub, sprintf($schema, 'numeric') . <<~'SQL');
		INSERT INTO large (filler) SELECT repeat('x', 900) FROM generate_series(1, 10000);
		INSERT INTO priced VALUES (1, 1.5, '1 mon'), (2, 'NaN', '30 days');
		INSERT INTO loose VALUES ('{ }', 1.0), ('{ }', 'NaN');
		ANALYZE;
		CREATE PUBLICATION pub FOR TABLE large, priced, loose;
		SQL

	set_stop_point($sub, 'after-snapshot', 'wait', 'large');
	subscribe($pub, $sub);
	wait_stop_point($sub, 'after-snapshot');
	sql($pub, 'UPDATE large SET id = -id WHERE id <= 3');
	clear_stop_point($sub, 'after-snapshot');
	wait_ready($sub);
	is(sql($sub, $verdicts), 'large equal, loose equal, priced equal', "$version: synced");
	is(log_count($pub, qr/ctid/, 0), 0, '... and verified without ranges of blocks');
	sql_becomes($sub, 'SELECT health, lag_bytes FROM syncpool.status',
		'streaming|0', "$version: the status view");

	sql($sub, "DELETE FROM large WHERE id = 7; UPDATE priced SET span = '30 days'");
	is( sql($sub, $verdicts),
		'large different, loose equal, priced different',
		"$version: damage is found");
	is(sql($sub, "SELECT * FROM syncpool.diff('sub', 'large')"), '{"id": 7}|missing', '... listed');
	is(sql($sub, "SELECT * FROM syncpool.repair('sub', 'large', 'priced')"),
		"large|1|0|0\npriced|0|1|0", '... and repaired');

	# This writer's row is in no stream of the publication.
	sql($pub, "BEGIN; INSERT INTO late VALUES (1); PREPARE TRANSACTION 'writer'");
	sql($pub, 'ALTER PUBLICATION pub ADD TABLE late');
	sql($sub, 'ALTER SUBSCRIPTION sub REFRESH PUBLICATION');
	sql_becomes(
		$sub, "SELECT waiting_for ~ 'publisher transaction' FROM syncpool.progress",
		't', "$version: a new table waits for a transaction that straddles its publication");
	sql($pub, "COMMIT PREPARED 'writer'");
	wait_ready($sub);

	sql($sub, "DELETE FROM loose; SELECT syncpool.resync('sub', 'loose')");
	wait_ready($sub);
	is( sql($sub, $verdicts),
		'large equal, late equal, loose equal, priced equal',
		"$version: all is equal after a resync");
	is(sql($sub, "SELECT * FROM syncpool.sync_sequences('sub')"),
		'large_id_seq|10000', "$version: sequences");

	no_leftovers_ok($pub, $sub, "publisher $version");
	unsubscribe($sub);
	$pub->stop;
	return;
}

for my $version (12, 13)
{
  SKIP:
	{
		skip "needs PostgreSQL $version", 1 unless server_root($version);
		try_version($version);
	}
}

done_testing();
