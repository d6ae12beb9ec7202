# Rows of tables without a key are found by their bytes, with few scans, and a
# change that finds no row is counted.

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use SyncpoolTest;
use Test::More;

my $pub = new_publisher(conf => "logical_decoding_work_mem = 64kB\nmax_prepared_transactions = 2");
my $sub = new_subscriber(conf => <<~'CONF');
	maintenance_work_mem = 1MB
	extra_float_digits = -3
	max_prepared_transactions = 2
	log_temp_files = 0
	CONF
my $streaming = major_version($sub) >= 16 ? 'parallel' : 'on';

my %columns = (
	odd => 'i, n, f, j, p, x, c, a',
	big => 'n, t',
	tree => 'n, j',
	keyed => 'id, n',
	own_key => 'n');

sql($_, 'CREATE TYPE pair AS (f float8, t text)') for $pub, $sub;
sql($pub, <<~'SQL');
	CREATE TABLE odd (i interval, n numeric, f float8, j json, p point, x xml, c pair, a text);
	ALTER TABLE odd ALTER a SET STORAGE EXTERNAL;
	CREATE TABLE big (n int, t text);
	CREATE TABLE tree (n int, j json);
	CREATE TABLE keyed (id int PRIMARY KEY, n int);
	CREATE TABLE own_key (n int);
	SELECT format('ALTER TABLE %s REPLICA IDENTITY FULL', t)
	FROM unnest('{odd,big,tree,own_key}'::text[]) t \gexec

	CREATE PROCEDURE fill() LANGUAGE sql AS $$
		INSERT INTO odd (i) VALUES ('1 mon'), ('30 days'), ('30 days'), ('720 hours');
		INSERT INTO odd (n) VALUES (1.0), (1.00), (1.000);
		INSERT INTO odd (f) VALUES (0), ('-0'), (0.3), (0.1::float8 + 0.2::float8),
			('inf'::float8 - 'inf');
		INSERT INTO odd (j, p, x, c, a) SELECT v::json, point('inf'::float8 - 'inf', 1), '<a/>',
			(1.5, v)::pair, repeat('long', 4000) FROM unnest('{"{}","{ }","{  }"}'::text[]) v;
		INSERT INTO tree SELECT g / 2, '[]' FROM generate_series(0, 39) g;
		INSERT INTO own_key VALUES (1), (1), (2);
	$$;
	CREATE PROCEDURE change() LANGUAGE sql AS $$
		DELETE FROM odd WHERE ctid = (SELECT max(ctid) FROM odd WHERE i::text = '30 days');
		UPDATE odd SET a = 'chosen' WHERE n::text = '1.00' OR f::text IN ('-0', 'NaN') OR f > 0.3;
		UPDATE odd SET n = 7 WHERE j::text = '{ }';
		UPDATE odd SET n = n + 1 WHERE j::text = '{ }';
		DELETE FROM odd WHERE j::text = '{  }';
		UPDATE tree SET n = n + 7 WHERE n % 2 = 0;
		DELETE FROM tree WHERE n % 3 = 0;
		UPDATE own_key SET n = n + 1;
	$$;
	CALL fill();
	INSERT INTO big SELECT g, 'row' FROM generate_series(1, 50000) g;
	INSERT INTO big SELECT 0, 'twin' FROM generate_series(1, 2000);
	INSERT INTO keyed SELECT g, 0 FROM generate_series(1, 3000) g;
	SQL
sql($sub, <<~'SQL');
	CREATE TABLE odd (mine int DEFAULT 5, a text, c pair, x xml, p point, j json, f float8,
		n numeric, i interval);
	CREATE TABLE big (n int, t text, mine int DEFAULT 5);
	CREATE TABLE tree (j json, n int, mine int DEFAULT 5) PARTITION BY RANGE (n);
	CREATE TABLE low PARTITION OF tree FOR VALUES FROM (0) TO (10);
	CREATE TABLE high (mine int, gone int, n int, j json);
	ALTER TABLE high DROP gone;
	ALTER TABLE tree ATTACH PARTITION high DEFAULT;
	CREATE INDEX ON high (n);
	CREATE TABLE keyed (id int PRIMARY KEY, n int);
	CREATE TABLE own_key (id serial PRIMARY KEY, n int);
	SQL

sub contents
{
	my ($node) = @_;

	return sql(
		$node,
		'BEGIN; SET LOCAL extra_float_digits = 1;' . join(
			'',
			map {
					"SELECT '$_', count(*), md5(string_agg(r, '' ORDER BY r))"
				  . " FROM (SELECT ROW($columns{$_})::text FROM $_) t (r);"
			} sort keys %columns)
		  . 'COMMIT');
}

sub missed { return sql($sub, 'SELECT missed_rows FROM syncpool.status') }

sub exact_ok
{
	my ($name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	wait_caught_up($pub);
	return is(contents($sub) . "\n" . missed(), contents($pub) . "\n0", $name);
}

# The worker reports its statistics as it exits.
sub stop_worker
{
	sql($sub, 'ALTER SUBSCRIPTION sub DISABLE');
	wait_sql($sub,
		"SELECT count(*) FROM pg_stat_activity WHERE backend_type ~ 'replication.*worker'", 0);
	return;
}

sub start_worker { return sql($sub, 'ALTER SUBSCRIPTION sub ENABLE') }

sub scans
{
	stop_worker();
	sql($sub, 'SELECT pg_stat_force_next_flush()');
	my $scans = sql($sub, "SELECT seq_scan FROM pg_stat_user_tables WHERE relname = 'big'");
	start_worker();
	return $scans;
}

if (has_stop_points($sub))
{
	set_stop_point($sub, 'after-copy-commit', 'wait', 'odd');
	subscribe($pub, $sub);
	wait_stop_point($sub, 'after-copy-commit');
	sql($pub, 'CALL change()');
	clear_stop_point($sub, 'after-copy-commit');
}
else
{
	subscribe($pub, $sub);
}
wait_ready($sub);
exact_ok('catch-up tells equal values apart, and needs no equality');

sql($pub, 'TRUNCATE odd, tree, own_key; CALL fill(); CALL change()');
exact_ok('so does the apply worker');
is(sql($sub, 'SELECT DISTINCT mine FROM odd'), 5, 'a column of the subscriber keeps its value');

sql($sub, 'ALTER SUBSCRIPTION sub SET (streaming = off)');
my $before = scans();
my $position = log_position($sub);
sql($pub, <<~'SQL');
	UPDATE big SET t = 'once' WHERE n % 100 = 1;
	UPDATE big SET t = 'twice' WHERE n % 100 = 1;
	DELETE FROM big WHERE n % 100 = 2 OR ctid IN (SELECT ctid FROM big WHERE n = 0 LIMIT 1500);
	INSERT INTO big SELECT -g, 'new' FROM generate_series(1, 500) g;
	UPDATE big SET t = 'newer' WHERE n < 0;
	SQL
wait_caught_up($pub);
is(scans() - $before, 1, 'thousands of changes take one scan');
ok(log_count($sub, qr/temporary file: /, $position), 'what does not fit into memory is in a file');
exact_ok('and are all applied');

for my $local (
	'UPDATE big SET mine = 6 WHERE n % 1000 = 3',
	'VACUUM FULL big',
	'ALTER TABLE big ALTER n TYPE bigint',
	'WITH d AS (DELETE FROM big WHERE n % 1000 = 3 RETURNING *) INSERT INTO big SELECT * FROM d')
{
	sql($pub, "UPDATE big SET t = t || 'a' WHERE n = 4");
	wait_caught_up($pub);
	sql($sub, $local);
	sql($pub, "UPDATE big SET t = t || 'b' WHERE n % 1000 = 3");
	exact_ok("rows are found after a local $local");
}

sql($sub, "ALTER SUBSCRIPTION sub SET (streaming = $streaming)");
scans();
sql($pub, <<~'SQL');
	BEGIN;
	UPDATE keyed SET n = n + 1;
	UPDATE big SET t = 'streamed' WHERE n % 50 = 5;
	SAVEPOINT s;
	DELETE FROM big WHERE n % 25 = 5;
	ROLLBACK TO s;
	CALL fill();
	CALL change();
	COMMIT;
	SQL
exact_ok('a transaction that is large enough to be streamed');
scans();

# Misses.
$position = log_position($sub);
sql($sub, 'DELETE FROM big WHERE n BETWEEN 10 AND 19; DELETE FROM keyed WHERE id <= 10');
$before = scans();
sql($pub, "UPDATE big SET t = 'lost' WHERE n BETWEEN 10 AND 19");
wait_caught_up($pub);
is(missed(), 10, 'updates that find no row are counted');
is(scans() - $before, 1, 'and do not take a scan each');

sql($pub, 'UPDATE keyed SET n = 0 WHERE id = 1; DELETE FROM keyed WHERE id IN (1, 2)');
wait_caught_up($pub);
is(missed(), 13, 'with a key too');

my $streamed = 'SELECT stream_txns FROM pg_stat_replication_slots WHERE slot_name = $$sub$$';
$before = sql($pub, $streamed);
sql($pub, 'BEGIN; SAVEPOINT s; UPDATE keyed SET n = 1; ROLLBACK TO s; UPDATE keyed SET n = 2; END');
wait_caught_up($pub);
is(missed(), 21, 'and in a streamed transaction, but not in what it rolls back');
sql_becomes($pub, "SELECT ($streamed) > $before", 't', 'which was streamed');
ok(log_count($sub, qr/has found no row for 8 of its/, $position), 'the log has them');
is(log_count($sub, qr/DEBUG: /, $position), 0, 'and no more than it is to');

$sub->restart;
is(missed(), 21, 'the count outlasts a restart');

# An error names the transaction, which can then be skipped.
sql($sub, "ALTER TABLE odd ADD CHECK (a <> 'bad')");
sql($pub, "UPDATE odd SET a = 'bad'");
wait_sql($sub, 'SELECT last_error IS NOT NULL FROM syncpool.status', 't');
my ($lsn) = sql($sub, 'SELECT last_error FROM syncpool.status') =~
  m{relation "public.odd" in transaction \d+, finished at (\w+/\w+)};
sql($sub, "ALTER SUBSCRIPTION sub SKIP (lsn = '$lsn')");
wait_caught_up($pub);
is(sql($sub, "SELECT count(*) FROM odd WHERE a = 'bad'") . ' ' . missed(), '0 21', 'SKIP works');

sql($sub, 'DROP SUBSCRIPTION sub');
is(sql($sub, 'SELECT count(*) FROM syncpool.missed_catalog'), 0, 'the count goes with it');

# Of two equal rows, a prepared transaction has one.
sql($_, 'CREATE TABLE twins (j json); ALTER TABLE twins REPLICA IDENTITY FULL') for $pub, $sub;
sql($pub, "CREATE PUBLICATION twins FOR TABLE twins; INSERT INTO twins VALUES ('1'), ('1')");
subscribe($pub, $sub, publication => 'twins', with => 'two_phase = on');
wait_sql($sub, 'SELECT subtwophasestate FROM pg_subscription', 'e');
sql($pub, "BEGIN; DELETE FROM twins WHERE ctid = '(0,1)'; PREPARE TRANSACTION 'one'");
wait_sql($sub, 'SELECT count(*) FROM pg_prepared_xacts', 1);
scans();
sql($pub, "UPDATE twins SET j = '2' WHERE ctid = '(0,2)'");
sql($pub, "ROLLBACK PREPARED 'one'; UPDATE twins SET j = '3' WHERE j::text = '1'");
wait_caught_up($pub);
is(sql($sub, 'SELECT j FROM twins ORDER BY j::text'), "2\n3", 'the other is taken');

done_testing();
