# Deployments that touch what is left out, on the way there and back.
#
# Needs servers: 12

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use PostgreSQL::Test::Utils;
use SyncpoolTest;
use SyncpoolTest::Command;
use SyncpoolTest::Follow;
use Test::More;

my $m = new_migration(version => server_root(12) && 12);
my $location = PostgreSQL::Test::Utils::tempdir();

admin($m, 'source', <<~"SQL");
	CREATE ROLE provider SUPERUSER;
	CREATE ROLE reader;
	CREATE TABLESPACE fast OWNER app LOCATION '$location';
	CREATE EXTENSION pg_buffercache;
	CREATE SCHEMA tmp_1 AUTHORIZATION app;
	SET ROLE app;
	CREATE TABLE orders (id serial PRIMARY KEY, tablespace text);
	CREATE TABLE audit_1 (id serial PRIMARY KEY);
	CREATE TABLE sessions AS SELECT 1 AS n;
	CREATE TABLE events (n int PRIMARY KEY) PARTITION BY LIST (n);
	CREATE TABLE events_old PARTITION OF events FOR VALUES IN (1);
	CREATE TABLE events_new PARTITION OF events FOR VALUES IN (2);
	INSERT INTO events VALUES (1), (2);
	CREATE FUNCTION f(int, int) RETURNS int LANGUAGE sql AS 'SELECT 1';
	CREATE FUNCTION tmp_1.f(int, int) RETURNS int LANGUAGE sql AS 'SELECT 1';
	CREATE PUBLICATION own;
	SQL
cli_ok(
	$m,
	'migrate --exclude-schema=tmp_* --exclude-table=audit_? --exclude-table=*_old --no-tablespaces '
	  . '--exclude-table-data=sessions --exclude-role=provider --exclude-extension=pg_buffercache',
	0,
	qr/verified/,
	'migrate');

admin($m, 'source', <<~'SQL');
	DROP EXTENSION pg_buffercache;
	CREATE EXTENSION citext SCHEMA tmp_1;
	DROP EXTENSION citext;
	ALTER DEFAULT PRIVILEGES FOR ROLE provider IN SCHEMA tmp_1 GRANT SELECT ON TABLES TO reader;
	SET ROLE provider;
	REVOKE ALL ON FUNCTION tmp_1.f FROM PUBLIC;
	SQL
$m->{dump_options} = [
	qw(--exclude-schema=tmp_* --exclude-table=audit_* --exclude-table=*_old
	  --exclude-table-data=sessions --no-tablespaces) ];
followed_ok($m, 'extensions and roles');

followed_ok(
	$m,
	'what belongs to a table',
	'CREATE TABLE audit_2 (id serial, n int GENERATED ALWAYS AS IDENTITY)',
	'ALTER TABLE audit_1 ADD more serial',
	'ALTER SEQUENCE audit_1_id_seq RESTART 5',
	'ALTER PUBLICATION own ADD TABLE audit_1',
	'ALTER TABLE events DETACH PARTITION events_old',
	'ALTER TABLE events ATTACH PARTITION events_old FOR VALUES IN (1)');
is(admin($m, 'target', "SELECT count(*) FROM pg_class WHERE relname ~ '^audit'"),
	0, 'a table does not come along with its sequence');

followed_ok(
	$m,
	'lists of which a part is left out',
	'GRANT SELECT, UPDATE (id) ON public.audit_1, "orders", audit_2 TO reader, pg_monitor',
	"GRANT UPDATE ON TABLE sessions -- it's first\n, audit_1, public.events TO reader",
	'REVOKE ALL ON FUNCTION public.f(int, int), tmp_1.f(int, int) FROM PUBLIC',
	'CREATE SCHEMA kept; GRANT USAGE ON SCHEMA tmp_1, kept TO reader',
	'GRANT INSERT ON ALL TABLES IN SCHEMA tmp_1, public TO reader',
	'ALTER DEFAULT PRIVILEGES IN SCHEMA kept, tmp_1 GRANT SELECT, INSERT ON TABLES TO reader',
	'CREATE SCHEMA tmp_2; CREATE SCHEMA gone CREATE TABLE t (); DROP SCHEMA tmp_2, gone CASCADE');

followed_ok(
	$m,
	'tablespaces',
	'CREATE TABLE placed (tablespace int UNIQUE USING INDEX TABLESPACE fast) TABLESPACE fast',
	'CREATE INDEX ON orders (tablespace) TABLESPACE fast WHERE tablespace IS NULL',
	'CREATE MATERIALIZED VIEW copied TABLESPACE fast AS SELECT tablespace FROM orders LIMIT 0',
	'ALTER TABLE orders SET TABLESPACE fast',
	'ALTER TABLE orders SET TABLESPACE pg_default, ADD a int',
	'ALTER TABLE orders ADD b int, SET TABLESPACE fast',
	'ALTER TABLE ALL IN TABLESPACE fast SET TABLESPACE pg_default');

cli_ok($m, 'switchover --reverse', 0, qr/writes now/, 'switchover');
$m->{from} = 'target';
followed_ok(
	$m,
	'the way back',
	'CREATE TABLE audit_1 (other serial); CREATE TABLE audit_3 (id serial)',
	'GRANT DELETE ON audit_3, orders TO reader',
	'CREATE SCHEMA tmp_1; CREATE SCHEMA gone; DROP SCHEMA tmp_1, gone CASCADE',
	'TRUNCATE events, sessions',
	'ALTER TABLE events ADD note text',
	'INSERT INTO sessions VALUES (2)');
cli_ok($m, 'rollback', 0, qr/writes now/, 'rollback');
is( admin(
		$m, 'source',
		"SELECT n FROM events; TABLE sessions; SELECT tmp_1.f(1, 1), to_regclass('audit_3')"),
	"1\n1\n1|",
	'what was left out is as it was');

done_testing();
