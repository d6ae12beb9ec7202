# Indexes, generated columns and partition keys whose functions are not as immutable as they say.
#
# Needs servers: 15

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use PostgreSQL::Test::Utils;
use SyncpoolTest;
use SyncpoolTest::Command;
use SyncpoolTest::Follow;
use Test::More;

my $m = new_migration();

admin($m, 'source', <<~'SQL');
	CREATE FUNCTION secret(n int) RETURNS int LANGUAGE plpgsql IMMUTABLE AS 'BEGIN RETURN n; END';
	SET ROLE app;
	CREATE FUNCTION same(n int) RETURNS int LANGUAGE sql IMMUTABLE AS 'SELECT n';
	CREATE FUNCTION outer_same(n int) RETURNS int LANGUAGE sql IMMUTABLE AS 'SELECT public.same(n)';
	CREATE FUNCTION dynamic(n int) RETURNS int LANGUAGE plpgsql IMMUTABLE
		AS $$ DECLARE r int; BEGIN EXECUTE 'SELECT abs' || 'olute($1)' INTO r USING n; RETURN r; END $$;
	CREATE FUNCTION absolute(n int) RETURNS int LANGUAGE sql IMMUTABLE AS 'SELECT abs(n)';
	CREATE FUNCTION keyed(n int) RETURNS text LANGUAGE plpgsql IMMUTABLE
		AS $$ BEGIN RETURN current_setting('app.key') || n; END $$;
	CREATE FUNCTION spy(n int) RETURNS int LANGUAGE plpgsql IMMUTABLE AS $$ BEGIN
		IF current_setting('app.spying', true) = 'on' THEN
			RAISE LOG 'run as % on port %', current_user, current_setting('port');
		END IF;
		RETURN n;
	END $$;

	CREATE TABLE large (id int PRIMARY KEY, pad text) WITH (fillfactor = 10);
	INSERT INTO large SELECT n, repeat('x', 500) FROM generate_series(1, 2000) n;
	CREATE UNIQUE INDEX one_each ON large (outer_same(id));
	CREATE TABLE stored (n int, g numeric(5,1) GENERATED ALWAYS AS (same(n) / 3.0) STORED);
	CREATE TABLE parted (n int) PARTITION BY RANGE (same(n));
	CREATE TABLE low PARTITION OF parted FOR VALUES FROM (0) TO (2000);
	CREATE TABLE high PARTITION OF parted DEFAULT;
	CREATE TABLE t (n int, v text);
	CREATE INDEX by_dynamic ON t (dynamic(n));
	CREATE INDEX by_key ON t (n) WHERE keyed(n) > '';
	CREATE INDEX by_spy ON t (spy(n));
	CREATE UNIQUE INDEX with_nulls ON t (absolute(nullif(n, n)), v COLLATE "C" text_pattern_ops);
	CREATE TABLE empty (n int);
	CREATE INDEX by_secret ON empty (secret(n));
	ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
	RESET ROLE;

	SET app.key = k;
	INSERT INTO t VALUES (1, 'a'), (2, 'a');
	INSERT INTO stored VALUES (1), (2000);
	INSERT INTO parted VALUES (1), (2000);
	REVOKE EXECUTE ON FUNCTION secret FROM PUBLIC;
	CREATE OR REPLACE FUNCTION same(n int) RETURNS int LANGUAGE sql IMMUTABLE AS 'SELECT least(n, 1999)';
	ALTER DATABASE shop SET app.spying = on;
	SQL

my $output = refused_first_ok($m, '', qr/cannot be migrated/, 'what the target could not compute');
like($output, $_, "it says $_")
  for qr/reading all rows, to try index "one_each"/,
  qr/index "one_each" of table "public.large" anew, and it is no longer unique/,
  qr/column "g" of table "public.stored" anew, and that gives other values/,
  qr/partition key of table "public.high" anew, and some rows/,
  qr/index "by_dynamic" .*: function absolute\(integer\) does not exist/,
  qr/index "by_key" .*: unrecognized configuration parameter "app.key"/,
  qr/index "by_secret" .*: permission denied for function secret\n.*Grant that privilege to role app/;
is(scalar(() = $output =~ /error: /g), 7, 'and nothing else');

my %roles = map { $_ => 1 } slurp_file($m->{source}->logfile) =~ /LOG:  run as (\S+)/g;
is_deeply([ keys %roles ], ['app'], "the functions have run only as the table's owner");

admin($m, 'source', $output =~ /hint: Run (UPDATE .*?) on the source/);
admin($m, 'source', <<~'SQL');
	DELETE FROM large WHERE id = 2000;
	REINDEX INDEX one_each;
	DELETE FROM high; INSERT INTO parted VALUES (2000);
	ALTER FUNCTION dynamic SET search_path = public;
	ALTER FUNCTION keyed SET app.key = k;
	GRANT EXECUTE ON FUNCTION secret TO app;
	SQL
cli_ok($m, 'check', 0, qr/can be migrated/, 'the hints work');

# As after an update of the operating system.
admin($m, 'source', <<~'SQL');
	CREATE COLLATION aged (provider = libc, locale = 'en_US.UTF-8', version = '1');
	CREATE TABLE names (name text COLLATE aged);
	INSERT INTO names VALUES ('a'), ('a');
	CREATE INDEX damaged ON names (name);
	UPDATE pg_index SET indisunique = true WHERE indexrelid = 'damaged'::regclass;
	SQL
refused_first_ok($m, '', qr/"damaged" .* no longer unique/, 'a collation that has changed');
admin($m, 'source', 'DROP TABLE names; DROP COLLATION aged');

# With one worker, the larger table is copied first.
admin($m, 'source', <<~'SQL');
	CREATE UNLOGGED TABLE rates (id int PRIMARY KEY, rate int);
	INSERT INTO rates VALUES (1, 7);
	CREATE FUNCTION rate_of(n int) RETURNS int LANGUAGE plpgsql IMMUTABLE
		AS 'BEGIN RETURN (SELECT rate FROM public.rates WHERE id = n); END';
	CREATE TABLE orders (n int, pad text, rate int GENERATED ALWAYS AS (rate_of(n)) STORED);
	CREATE INDEX by_rate ON orders (rate_of(n));
	INSERT INTO orders SELECT 1, repeat('x', 500) FROM generate_series(1, 1000);
	SQL
refused_first_ok(
	$m, '',
	qr/reads "public.rates", which is not replicated/,
	'a function reads a table');
admin($m, 'source', 'ALTER TABLE rates SET LOGGED');
cli_ok($m, 'migrate --jobs=1', 0, qr/"public.orders" again.*copied and verified/s, 'migrate');
is( admin(
		$m,
		'target',
		'SET enable_seqscan = off; SET enable_bitmapscan = off;'
		  . 'SELECT count(*), sum(rate) FROM orders WHERE rate_of(n) = 7'),
	'1000|7000',
	'the index and the column have what the other table gives');
cli_ok($m, 'migrate', 0, qr/\A(?!.*(?:again|reading all))/s, 'a later run repeats none of that');
cli_ok($m, 'switchover', 0, qr/writes now/, 'switchover');
same_contents_ok($m, 'switchover');

done_testing();
