# What differs only by a schema, a comment or the object behind a name is a difference.
#
# Needs servers: 15

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use SyncpoolTest;
use SyncpoolTest::Command;
use Test::More;

my $m = new_migration(follow => 0);

admin($m, 'source', <<~'SQL');
	CREATE EXTENSION pg_trgm;
	CREATE EXTENSION citext;
	GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA public TO app;
	REVOKE EXECUTE ON FUNCTION information_schema._pg_truetypid FROM PUBLIC;
	GRANT EXECUTE ON FUNCTION pg_sleep_for TO app;
	CREATE DOMAIN public.name AS text;
	CREATE TABLE t (id int PRIMARY KEY, v name);
	CREATE VIEW v AS SELECT id, 'a'::name AS n FROM t;
	CREATE ROLE bob;
	CREATE DOMAIN person AS regrole;
	CREATE TABLE plain (id int PRIMARY KEY, who regrole);
	CREATE TABLE nested (id int PRIMARY KEY, who person[]);
	SQL
cli_ok($m, 'migrate', 0, qr/verified/, 'migrate');
cli_ok($m, 'verify', 0, qr/has the same/, 'equal so far');
cli_ok(
	$m, 'migrate --name=trial --target=' . $m->{target}->connstr('trial') =~ s/ /\t/gr,
	2,
	qr/source is part of another migration/,
	'a second migration, to another database');

my %changes = (
	'body of function public.show_limit(' => 'CREATE OR REPLACE FUNCTION show_limit() RETURNS real'
	  . " STABLE STRICT PARALLEL SAFE LANGUAGE sql AS 'SELECT 1::real'",
	'function pg_catalog.pg_sleep_for(' => 'ALTER FUNCTION pg_sleep_for SECURITY DEFINER',
	'collation pg_catalog.bytewise' => "CREATE COLLATION pg_catalog.bytewise (locale = 'C')",
	'comment of extension citext' => "COMMENT ON EXTENSION citext IS 'needed by billing'",
	'privileges of function information_schema._pg_truetypmod' =>
	  'REVOKE EXECUTE ON FUNCTION information_schema._pg_truetypmod FROM PUBLIC',
	'privileges of table column information_schema.sql_sizing.comments' =>
	  'GRANT UPDATE (comments) ON information_schema.sql_sizing TO app',
	'column public.t.v differs' => 'ALTER TABLE t ALTER v TYPE public.name',
	'view public.v differs' =>
	  "DROP VIEW v; CREATE VIEW v AS SELECT id, 'a'::public.name::name AS n FROM t");
my $change = join ';', map { $changes{$_} } sort keys %changes;

admin($m, 'source', $change);
my $output = cli_ok($m, 'switchover', 2, qr/still takes the writes/, 'changes');
like($output, qr/\Q$_\E/, $_) for sort keys %changes;
admin($m, 'target', $change);
cli_ok($m, 'verify', 0, qr/has the same/, 'the remedy');

admin($m, 'source', <<~'SQL');
	ALTER ROLE bob RENAME TO bob_old;
	CREATE ROLE bob;
	INSERT INTO plain VALUES (1, 'bob');
	INSERT INTO nested VALUES (1, '{bob}');
	SQL
wait_sql($m->{target}, 'SELECT count(*) FROM nested', 1, db => 'shop');
cli_ok(
	$m, 'switchover --verify=changed',
	2,
	qr/nested differs.*plain differs/s,
	'a regrole has reached the target before the role');
cli_ok($m, 'verify --repair', 0, qr/repairing/, 'the remedy');
cli_ok($m, 'switchover', 0, qr/writes now/, 'switchover');
same_contents_ok($m, 'switchover');

$m = new_migration();
admin($m, 'source', 'CREATE TABLE t (id int PRIMARY KEY)');
cli_ok($m, 'migrate', 0, qr/verified/, 'migrate, following');
admin($m, 'source', 'CREATE ROLE trainee LOGIN; GRANT SELECT ON t TO trainee');
wait_sql($m->{target}, "SELECT to_regrole('trainee')", 'trainee');
admin($m, 'source', 'ALTER ROLE trainee RENAME TO clerk');
cli_ok($m, 'switchover', 0, qr/writes now/, 'a role that a change has created is renamed');
is( admin(
		$m, 'target', "SELECT has_table_privilege('clerk', 't', 'SELECT'), to_regrole('trainee')"),
	't|',
	'and has its privileges');

done_testing();
