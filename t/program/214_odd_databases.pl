# Databases with settings, values and publications that are rare but real.  Each moves there and
# back, or is refused first with a hint that works.
#
# Needs servers: 15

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

sql($source, 'DROP DATABASE shop');
sql($source, "CREATE DATABASE shop OWNER app TEMPLATE template0 ENCODING 'UTF8'");
admin($m, 'source', <<~'SQL');
	CREATE TABLE nulls (n int);
	INSERT INTO nulls VALUES (NULL);
	ANALYZE nulls;
	UPDATE pg_attribute SET attnotnull = true WHERE attrelid = 'nulls'::regclass AND attname = 'n';
	CREATE TEXT SEARCH CONFIGURATION words (COPY = english);
	CREATE TABLE texts (v text PRIMARY KEY, ts tsvector GENERATED ALWAYS AS (to_tsvector('words', v)) STORED);
	INSERT INTO texts VALUES ('horses');
	ALTER TEXT SEARCH CONFIGURATION words ALTER MAPPING FOR asciiword WITH simple;
	CREATE TABLE plain (v text);
	INSERT INTO plain VALUES (repeat('a', 9000));
	ALTER TABLE plain ALTER v SET STORAGE PLAIN;
	CREATE TABLE left_out ();
	CREATE TABLE audit (bad regclass, good regclass);
	INSERT INTO audit VALUES ('left_out', 'plain'), (NULL, 'pg_class');
	CREATE TABLE U&"gr\00f6\00dfe" (n int);
	ALTER DATABASE shop SET client_encoding = LATIN1;
	CREATE SCHEMA syncpool;
	REVOKE USAGE ON LANGUAGE sql FROM PUBLIC;
	REVOKE SELECT ON information_schema.tables FROM PUBLIC;
	GRANT SELECT ON information_schema.tables TO app;
	DROP EXTENSION plpgsql;
	ALTER DATABASE shop SET role = app;
	SQL

sql($target, 'CREATE ROLE other LOGIN SUPERUSER');
{
	local $m->{options} = [ '--target=' . $target->connstr('shop') . ' user=other' ];
	my $refusal =
	  cli_ok($m, 'check', 2, qr/role other would become role app/, "the target's login");
	sql($target, $refusal =~ /Run (ALTER ROLE other .*) there/);
	cli_ok($m, 'check', 2, qr/\A(?!.*would become)/s, 'its hint works');
}

my $output = cli_ok($m, 'migrate', 2, qr/becomes role app/, "a database's setting of the role");
like($output, qr/cannot use language plpgsql/, 'no PL/pgSQL');
admin($m, 'source', $output =~ /Run (SET ROLE .*) there/);
like($output, qr/schema "syncpool" .* reserved/, 'a schema that would be taken for ours');
admin($m, 'source', 'ALTER SCHEMA syncpool RENAME TO pool');
admin($m, 'source', $output =~ /Run (CREATE EXTENSION .*) there/);

$output = refused_first_ok($m, '--exclude-table=left_out', qr/cannot be migrated/, 'values');
like($output, $_, "it says $_")
  for qr/"public.nulls" is NOT NULL, but has nulls/,
  qr/"public.plain" has a value that is too long/,
  qr/"public.texts" anew, and that gives other/,
  qr/column "bad" of table "public.audit" names a relation/;
is(scalar(() = $output =~ /error: /g), 5, 'and nothing else');
admin($m, 'source', $_) for $output =~ /Run ((?:ALTER TABLE|UPDATE) .*?) on the source/g;

admin($m, 'source', <<~'SQL');
	UPDATE nulls SET n = 0;
	CREATE PUBLICATION everything FOR ALL TABLES;
	ALTER SCHEMA public RENAME TO renamed;
	SQL

# Enough for a restore in several parts.
admin($m, 'source', join '', map { "CREATE TABLE renamed.t$_ (id int PRIMARY KEY);" } 1 .. 40);
cli_ok($m, 'migrate --exclude-table=renamed.left_out', 0, qr/verified/, 'the hints work');

my $write = 'INSERT INTO renamed.U&"gr\00f6\00dfe" VALUES (1)';
admin($m, 'source', $write);
admin($m, 'source', "SELECT pg_create_logical_replication_slot('consumer', 'pgoutput')");
$output = cli_ok(
	$m, 'switchover --reverse',
	2,
	qr/client_encoding is latin1/i,
	'the way back would misread a name');
admin($m, 'source', $output =~ /Run (ALTER ROLE .*) on the source/);

cli_ok($m, 'switchover --reverse', 0, qr/writes now/, 'switchover');
admin($m, 'target', $write);
cli_ok($m, 'rollback', 0, qr/writes now/, 'a publication of all tables lets the fence be lifted');
ok(takes_writes($m, 'source'), 'the source is open');
my $relations = admin($m, 'source', <<~'SQL');
	SELECT encode(data, 'escape') FROM pg_logical_slot_get_binary_changes('consumer', NULL, NULL,
		'proto_version', '1', 'publication_names', 'everything') WHERE get_byte(data, 0) = ascii('R')
	SQL
like($relations, qr/\A(?!.*syncpool).*renamed/s, "its consumer gets only the application's tables");
admin($m, 'source', "SELECT pg_drop_replication_slot('consumer')");
cli_ok($m, 'finish --lift-fence', 0, qr/removed/, 'finish');
same_contents_ok($m, 'there and back', '--data-only', '--exclude-table=renamed.left_out');
is(admin($m, 'target', "SELECT has_schema_privilege('public', 'renamed', 'USAGE')"),
	't', 'a renamed schema public keeps its privileges');
is(admin($m, 'target', <<~'SQL'), 'f|f|t', 'and so do the objects that no dump has');
	SELECT has_language_privilege('app', 'sql', 'USAGE'),
		has_table_privilege('public', 'information_schema.tables', 'SELECT'),
		has_table_privilege('app', 'information_schema.tables', 'SELECT')
	SQL

done_testing();
