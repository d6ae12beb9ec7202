# What would fail later is refused by check and migrate alike, before anything is changed, and
# the hints work.
#
# Needs servers: 15
# Slow

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use PostgreSQL::Test::Utils;
use SyncpoolTest;
use SyncpoolTest::Command;
use Test::More;

my $m = new_migration();
my ($source, $target) = @$m{qw(source target)};

sub follow_hints
{
	my ($output) = @_;

	sql($_->[1], $_->[0]) for map {
		[ /(.*?) (?:there|on the target),/, /^ALTER SYSTEM SET max_(repl|wal)/ ? $source : $target ]
	} $output =~ /hint: Run (ALTER SYSTEM SET .*)/g;
	return;
}

admin($m, 'source', <<~'SQL');
	SET ROLE app;
	CREATE FUNCTION inner_test(n int) RETURNS bool LANGUAGE sql IMMUTABLE AS 'SELECT n > 0';
	CREATE FUNCTION outer_test(n int) RETURNS bool LANGUAGE plpgsql IMMUTABLE
		AS 'BEGIN RETURN inner_test(n); END';
	CREATE TABLE checked (n int);
	CREATE INDEX ON checked (outer_test(n));
	INSERT INTO checked VALUES (1);
	SQL
refused_first_ok(
	$m, '',
	qr/checked: .*outer_test.* needs a search_path/,
	'a function without a schema');
admin($m, 'source', 'ALTER FUNCTION outer_test SET search_path = public');

admin($m, 'source', <<~'SQL');
	CREATE TABLE names (name text) PARTITION BY RANGE (name);
	CREATE TABLE hashed (name text) PARTITION BY HASH (name);
	CREATE TABLE hashed_0 PARTITION OF hashed FOR VALUES WITH (MODULUS 1, REMAINDER 0);
	CREATE TABLE names_a PARTITION OF names FOR VALUES FROM (MINVALUE) TO ('a');
	SQL
sql($target, "CREATE DATABASE shop TEMPLATE template0 ENCODING 'UTF8' LOCALE 'en_US.UTF-8'");
refused_first_ok($m, '', qr/"public.names" is partitioned by ranges of text/, 'another collation');
sql($target, "DROP DATABASE shop; CREATE DATABASE shop TEMPLATE template0 ENCODING 'LATIN2'");
refused_first_ok(
	$m, '',
	qr/warning: .* but LATIN2 .*"public.hashed" is partitioned by a hash of text/s,
	'another encoding');
sql($target, 'DROP DATABASE shop');

sql($source, "ALTER SYSTEM SET $_")
  for "lc_monetary = 'cs_CZ.UTF-8'", "timezone = 'Asia/Tokyo'",
  "default_text_search_config = 'pg_catalog.german'", "synchronous_standby_names = 'ANY 1 (*)'",
  'synchronous_commit = local';
$source->restart;
my $output = cli_ok($m, 'check', 0, qr/can be migrated/, 'other settings are no error');
like($output, qr/warning: $_/, "but get a warning: $_")
  for 'TimeZone is "Asia/Tokyo" on the source', 'default_text_search_config is',
  'synchronous_standby_names on the source', 'lc_monetary is';
sql($source, "ALTER SYSTEM SET synchronous_standby_names = 'ANY 1 (east, west)'");
$source->restart;
cli_ok($m, 'check', 0, qr/\A(?!.*synchronous_standby_names)/s, 'standbys that are listed by name');
sql($source, 'ALTER SYSTEM RESET synchronous_standby_names');
admin($m, 'source', <<~'SQL');
	CREATE TABLE prices (price money DEFAULT 1234.5::numeric::money CHECK (price > '1,25'));
	INSERT INTO prices DEFAULT VALUES;
	SQL
follow_hints(refused_first_ok($m, '', qr/error: lc_monetary is .* values of type money/, 'money'));

# The default settings allow four apply workers.
sql($source, "CREATE DATABASE db$_") for 1 .. 3;
sql($target, "ALTER SYSTEM SET $_")
  for 'max_logical_replication_workers = 4', 'max_worker_processes = 8';
sql($source, "ALTER SYSTEM SET $_") for 'max_replication_slots = 5', 'max_wal_senders = 5';
$_->restart for $source, $target;
$output =
  refused_first_ok($m, '--all-databases', qr/target has too few apply workers/, 'five databases');
like($output, qr/source has too few replication slots/, 'which need five slots, and one more');
follow_hints($output);
$_->restart for $source, $target;

admin($m, 'source', qq{CREATE TABLE "line\nbreak" ("a\n-- TOC entry 1 (" int)});
admin($m, 'source', qq{ALTER TABLE "line\nbreak" ALTER "a\n-- TOC entry 1 (" TYPE bigint});
$output =
  cli_ok($m, 'migrate --all-databases', 0, qr/(?:copied and verified.*){5}/s, 'the hints work');
unlike($output, qr/warning: (TimeZone|lc_mon|default_text)/, 'and end the warnings');
same_contents_ok($m, 'money', '--no-publications', '--table=prices');
is(admin($m, 'target', qq{SELECT count("a\n-- TOC entry 1 (") FROM "line\nbreak"}),
	0, 'line breaks in names');
cli_ok($m, 'finish --all-databases --lift-fence', 0, qr/removed/, 'finish');

# The way back is checked by the same rules.
$m->{db} = 'db1';
admin($m, 'source', <<~'SQL');
	CREATE EXTENSION cube;
	CREATE EXTENSION earthdistance VERSION '1.1';
	CREATE TABLE places (id int PRIMARY KEY, lat float8, lon float8);
	CREATE INDEX ON places USING gist (ll_to_earth(lat, lon));
	CREATE TABLE log (id int PRIMARY KEY, note text);
	INSERT INTO log VALUES (1, NULL);
	CREATE TABLE sums (id int, amount numeric(8,2), code text);
	CREATE UNLOGGED TABLE visits (place int REFERENCES places);
	SQL
admin($m, 'target', <<~'SQL');
	CREATE EXTENSION earthdistance CASCADE;
	CREATE TABLE places (id int, lat float8 PRIMARY KEY, lon float8);
	CREATE TABLE log (id int PRIMARY KEY, note text CHECK (note IS NOT NULL)) PARTITION BY HASH (id);
	CREATE TABLE sums (id bigint PRIMARY KEY, amount numeric, code varchar);
	CREATE UNLOGGED TABLE visits (place int);
	CREATE TABLE log_0 PARTITION OF log FOR VALUES WITH (MODULUS 1, REMAINDER 0);
	SQL
refused_first_ok(
	$m, '--no-schema',
	qr/(?=.*places: .*no replica identity)(?=.*log: .*log_note_check)/s,
	'a key and a constraint that only the target has');
admin($m, 'target', <<~'SQL');
	ALTER TABLE places DROP CONSTRAINT places_pkey, ADD PRIMARY KEY (id);
	ALTER TABLE log DROP CONSTRAINT log_note_check;
	SQL
cli_ok($m, 'migrate --no-schema --no-follow-schema', 0, qr/verified/, 'a schema of its own');
$output = cli_ok(
	$m, 'switchover --reverse',
	2,
	qr/"public.log_0" does not exist on the source/,
	'a table that is partitioned only on the target has no way back');
like($output, qr/calls function public.ll_to_earth.* needs a search_path/, 'nor has that index');
like($output, $_, "it also says $_")
  for qr/error: column "amount" .* but numeric\(8,2\) on the source/,
  qr/error: column "id" .* but integer/,
  qr/error: the source could not find the rows of table "public.sums"/,
  qr/warning: a TRUNCATE of table "public.places"/;
unlike($output, qr/error: column "code"/, 'but nothing of a type that takes every value');
admin($m, 'source', $_) for $output =~ /hint: Run (ALTER FUNCTION .*) there/g;
is( admin(
		$m, 'source',
		"SET search_path = ''; INSERT INTO public.places VALUES (1, 1, 1) RETURNING id"),
	1,
	'until the hint is followed');
my ($status, $after) =
  cli($m, qw(switchover --reverse), $output =~ /give (--accept=)'(.*?)'/ && "$1$2");
like("$status $after", qr/\A2 (?!.*search_path).*log_0/s, 'which the rule sees');

# As after a failover of the source.
admin($m, 'target', 'ALTER SUBSCRIPTION migrate_db1 DISABLE');
wait_until(
	'the slot to be free',
	sub {
		sql($source, "SELECT active FROM pg_replication_slots WHERE slot_name = 'migrate_db1'") eq
		  'f';
	});
admin($m, 'source', "SELECT pg_drop_replication_slot('migrate_db1')");
admin($m, 'target', 'ALTER SUBSCRIPTION migrate_db1 ENABLE');
refused_first_ok($m, '--no-schema', qr/slot "migrate_db1" is missing or lost/, 'a lost slot');

done_testing();
