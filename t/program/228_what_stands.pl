# A difference stands only as far as it was accepted, and a filter hides no more than it says.
#
# Needs servers: 15
# Slow

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use SyncpoolTest;
use SyncpoolTest::Command;
use Test::More;

my $m = new_migration(follow => 0);
plan skip_all => 'needs stop points' unless has_stop_points($m->{target});

# A schema of the user's own.
sql($m->{target}, <<~'SQL');
	CREATE ROLE app LOGIN;
	CREATE DATABASE shop OWNER app;
	ALTER DATABASE shop SET work_mem = '8MB';
	SQL
admin($m, 'source', <<~'SQL');
	CREATE DOMAIN price AS numeric(12,6);
	CREATE DOMAIN small AS int;
	CREATE TABLE t (id int PRIMARY KEY, p price, j json, z text, c text,
		s small, n numeric(6,2), v varchar(5), b bigint);
	GRANT SELECT ON t TO app;
	CREATE UNLOGGED TABLE u (z text);
	CREATE TABLE whole AS SELECT generate_series(1, 20) AS id;
	SQL
admin($m, 'target', <<~'SQL');
	CREATE DOMAIN price AS numeric(12,2);
	CREATE DOMAIN small AS int CHECK (VALUE < 9);
	CREATE TABLE t (id bigint PRIMARY KEY, p price, j jsonb, z int, c varchar(5),
		s small, n numeric(9,3), v varchar(9), b int);
	CREATE UNLOGGED TABLE u (z int);
	CREATE TABLE whole (id int) PARTITION BY RANGE (id);
	CREATE TABLE low PARTITION OF whole FOR VALUES FROM (0) TO (10);
	CREATE TABLE high PARTITION OF whole DEFAULT;
	SQL
cli_ok($m, 'migrate --no-schema', 0, qr/lets this stand/, 'migrate');
my $refusal = cli_ok($m, 'switchover', 2, qr/may round/, 'types');
is_deeply(
	[ sort $refusal =~ /error: \w+ public\.(\S+) /g ],
	[qw(price t.c t.j t.z u.z)],
	'those that could change a value are refused');

my $types = '--accept=type:* --accept=column:*';
cli_ok($m, "switchover --dry-run $types", 0, qr/would be accepted/, 'a dry run accepts them');
cli_ok($m, 'switchover', 2, qr/public.price/, 'and does not remember that');

for my $sql ('INSERT INTO whole VALUES (99)', 'DROP TABLE low')
{
	admin($m, 'target', $sql);
	cli_ok($m, "switchover --dry-run --verify=changed $types", 2, qr/whole differs/, $sql);
	cli_ok($m, 'verify --repair', 1, qr/repairing/, 'mended');
}

admin($m, 'target', 'GRANT SELECT ON t TO app');
admin($m, 'source', 'REVOKE SELECT ON t FROM app; ALTER DATABASE shop CONNECTION LIMIT 50');
my $output = cli_ok(
	$m, "switchover $types",
	2,
	qr/privileges of table public.t/,
	'a difference that has turned round');
like($output, qr/CONNECTION LIMIT 50 on the source/, 'what the fence hides');
cli_ok($m, 'finish', 0, qr/is removed/, 'finish');

# Filters, and what a dump restores in another way.
sql($_, 'DROP DATABASE shop; CREATE ROLE provider') for @$m{qw(source target)};
sql($m->{source}, 'CREATE DATABASE shop OWNER app');
admin($m, 'source', <<~'SQL');
	ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO app;
	CREATE EXTENSION pg_buffercache;
	ALTER DEFAULT PRIVILEGES REVOKE SELECT ON TABLES FROM app;
	SET ROLE app;
	CREATE EXTENSION tcn;
	CREATE TABLE events (id int PRIMARY KEY) PARTITION BY RANGE (id);
	CREATE TABLE events_0 PARTITION OF events FOR VALUES FROM (0) TO (10);
	CREATE TABLE events_1 PARTITION OF events FOR VALUES FROM (10) TO (20);
	GRANT SELECT ON events TO provider;
	CREATE TABLE parent (a text);
	CREATE TABLE child (own text) INHERITS (parent);
	CREATE TABLE audit (id serial PRIMARY KEY, old child[]);
	ALTER TABLE parent ADD b text;
	SELECT lo_create(5000), setval('audit_id_seq', 7);
	SQL
my $reader = open_session($m->{source}, db => 'shop');
$reader->query_safe('BEGIN; TABLE events');
$m->{source}->psql(
	'shop',
	"SET lock_timeout = 100;\nALTER TABLE events DETACH PARTITION events_1 CONCURRENTLY",
	stderr => \my $ignored);
$reader->quit;

my $migrate =
  'migrate --exclude-role=provider --exclude-table-data=events --exclude-table-data=audit_*';
$output =
  cli_ok($m, $migrate, 2, qr/"public.child" would have its columns in another/, 'a row type');
admin($m, 'source', ($output =~ /Run (ALTER TABLE .* FINALIZE) there/)[0]);
admin($m, 'source', 'ALTER TABLE parent DROP b');
cli_ok($m, $migrate, 0, qr/verified/, 'the remedy for a partition that is half detached');

admin($m, 'source', 'REVOKE SELECT ON events FROM provider; ALTER TABLE parent ADD b text');
admin($m, 'target',
	'ALTER TABLE child DROP own; ALTER TABLE parent ADD b text; ALTER TABLE child ADD own text');
$output = cli_ok($m, 'switchover', 2, qr/type public.child differs/, 'a row type, later');
like($output, qr/public.events: the default .* TO provider/, 'a role that is left out');
like($output, qr/public.pg_buffercache: GRANT SELECT TO app/, 'default privileges in an extension');
admin($m, 'target', <<~'SQL');
	ALTER TABLE parent DROP b;
	ALTER TABLE parent ADD b text;
	REVOKE SELECT ON events FROM provider;
	GRANT SELECT ON pg_buffercache TO app;
	SQL

# Our own sessions do not take this role.
sql($m->{source}, 'ALTER DATABASE shop SET role = app');
my $process = suspend_cli($m, 'committed', qw(switchover --reverse));
$process->{harness}->signal('KILL');
finish_cli($process);
admin($m, 'source', 'SET ROLE NONE; SELECT lo_create(6000)');
cli_ok($m, 'finish', 2, qr/large objects have been written/, 'finish after a kill');
cli_ok($m, 'switchover --reverse', 1, qr/large objects have been written/, 'a write after a kill');
cli_ok($m, 'verify --repair', 0, qr/has the same/, 'the remedy');
like(
	sql_error($m->{source}, 'BEGIN READ WRITE; INSERT INTO events VALUES (1)', db => 'shop'),
	qr/has closed this database/,
	'a parent whose rows are left out is guarded');
is(sql_error($m->{target}, 'SET ROLE app; BEGIN; DROP EXTENSION tcn; ROLLBACK', db => 'shop'),
	'', 'an extension has its owner');
is(admin($m, 'target', "SELECT nextval('audit_id_seq')"), 8, 'a wildcard spares a sequence in use');

$process = suspend_cli($m, 'prepared', 'rollback');
admin($m, 'source', 'SET ROLE NONE; SELECT lo_create(6001)');
$process->{harness}->signal('CONT');
like(join(' ', finish_cli($process)), qr/\A2 .*large objects have been/s, 'a write during a move');
is(admin($m, 'source', 'SELECT max(oid) FROM pg_largeobject_metadata'), 6001, 'is not undone');
cli_ok($m, 'rollback --accept=written:*', 0, qr/writes now/, 'unless that is accepted');

done_testing();
