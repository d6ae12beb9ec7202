# Schema changes that run within another statement, or among others that look alike.
# Needs servers: 15

use strict;
use warnings FATAL => 'all';

use SyncpoolTest;
use SyncpoolTest::Command;
use SyncpoolTest::Follow;
use Test::More;

my $m = new_migration();

sub changes
{
	my ($from) = @_;
	my $path = "SET search_path = $from";

	$m->{from} = $from;
	followed_ok(
		$m, "$from: a function creates and fills tables for CREATE TABLE AS",
		$path,
		<<~'SQL', q{CREATE TEMP TABLE r AS SELECT make('m1')}, q{SELECT make('m2') INTO TEMP s});
		CREATE FUNCTION make(name text) RETURNS int LANGUAGE plpgsql AS $$ BEGIN
			EXECUTE format('CREATE TABLE %I (id int PRIMARY KEY); INSERT INTO %1$I VALUES (1)', name);
			RETURN 1;
		END $$
		SQL

	for my $statement (
		'DROP VIEW IF EXISTS absent',
		'REFRESH MATERIALIZED VIEW v',
		'CREATE EXTENSION tcn',
		'DROP EXTENSION tcn')
	{
		followed_ok($m, "$from: an event trigger changes a table after $statement",
			$path, 'SET client_min_messages = error', $statement);
	}

	followed_ok(
		$m,
		"$from: a string goes on after a table has been unlogged",
		$path,
		'ALTER TABLE m1 ADD a int; INSERT INTO m2 VALUES (2); CREATE TABLE b (id int);'
		  . 'ALTER TABLE b SET UNLOGGED; ALTER TABLE b SET LOGGED; ALTER TABLE m1 ADD b int',
		'INSERT INTO b VALUES (1)');
	followed_ok(
		$m,
		"$from: other ways to make it unlogged",
		$path,
		'CREATE TABLE u1 (); CREATE TABLE u2 (); CREATE TABLE u3 ()',
		'ALTER TABLE"u1"SET UNLOGGED',
		'ALTER TABLE ONLY (u2) SET UNLOGGED',
		q{CREATE FUNCTION unlog() RETURNS void LANGUAGE sql AS 'ALTER TABLE u3 SET UNLOGGED'},
		'SELECT unlog()');
	return;
}

for my $side (qw(source target))
{
	deploy($m, "CREATE SCHEMA $side; CREATE MATERIALIZED VIEW $side.v AS SELECT 1 WHERE false");
}
admin($m, 'source', <<~'SQL');
	CREATE TABLE stamped (); ALTER TABLE stamped OWNER TO app;
	CREATE FUNCTION stamp() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN
		EXECUTE format('COMMENT ON TABLE public.stamped IS %L', clock_timestamp());
	END $$;
	CREATE EVENT TRIGGER a_stamp ON ddl_command_end
		WHEN TAG IN ('DROP VIEW', 'REFRESH MATERIALIZED VIEW', 'CREATE EXTENSION', 'DROP EXTENSION')
		EXECUTE FUNCTION stamp()
	SQL
cli_ok($m, 'migrate', 0, qr/follows the source/, 'migrate');
changes('source');

for my $text (
	"/* a /* b */ don't */",
	"-- a\r",
	"SELECT \$\xc3\xa9\$'\$\xc3\xa9\$;",
	"SELECT E'a'\n'\\'';")
{
	followed_ok(
		$m,
		'a comment or string hides nothing after its end',
		"$text ALTER TABLE source.m1 ALTER a TYPE int USING random() * 1e9; SELECT 'a'");
}

deploy($m, <<~'SQL');
	CREATE TABLE p (k int) PARTITION BY LIST (k); CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1);
	CREATE TABLE p2 (k int)
	SQL
my ($early, $late) = map { open_session($m->{source}, db => 'shop') } 0, 1;
$early->query_safe(q{BEGIN; SET lock_timeout = '1s'; SELECT txid_current()});
$late->query_safe('ALTER TABLE p1 SET (fillfactor = 50)');
$late->query_safe('BEGIN; ALTER TABLE p1 ALTER k SET STATISTICS 5');
$early->query_safe('ALTER TABLE p ATTACH PARTITION p2 FOR VALUES IN (2)');
$_->query_safe('COMMIT') for $early, $late;
$_->quit for $early, $late;
followed_ok($m, 'an attach does not wait for a change of another partition');

cli_ok($m, 'switchover --reverse', 0, qr/writes now/, 'switchover');
changes('target');
cli_ok($m, 'rollback', 0, qr/writes now/, 'rollback');
same_definitions_ok($m, 'rollback');

done_testing();
