# The filters: what is left out stays out, and what cannot be left out is refused.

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

admin($m, 'source', <<~'SQL');
	CREATE ROLE cloudadmin SUPERUSER LOGIN;
	CREATE ROLE mover LOGIN REPLICATION IN ROLE app;
	SET allow_in_place_tablespaces = on;
	CREATE TABLESPACE fast LOCATION '';
	GRANT CREATE ON TABLESPACE fast TO app;
	CREATE EXTENSION pg_buffercache;
	CREATE SCHEMA provider AUTHORIZATION cloudadmin CREATE TABLE heartbeat (at serial);
	CREATE SCHEMA "Other" AUTHORIZATION app;
	SET ROLE app;
	CREATE TABLE customers (id int PRIMARY KEY) TABLESPACE fast;
	CREATE TABLE orders (id serial PRIMARY KEY, customer int REFERENCES customers);
	CREATE TABLE audit_1 (id serial PRIMARY KEY, n int GENERATED ALWAYS AS IDENTITY);
	CREATE TABLE "Other".audit_1 (n int);
	CREATE TABLE sessions (id int PRIMARY KEY);
	CREATE UNLOGGED TABLE "Other".cache (id int);
	CREATE TABLE events (n int) PARTITION BY LIST (n);
	CREATE TABLE events_1 PARTITION OF events DEFAULT;
	CREATE VIEW big_orders AS TABLE orders;
	INSERT INTO customers VALUES (1);
	INSERT INTO orders (customer) VALUES (1);
	INSERT INTO audit_1 DEFAULT VALUES;
	INSERT INTO "Other".audit_1 VALUES (1);
	INSERT INTO sessions VALUES (1);
	INSERT INTO "Other".cache VALUES (1);
	SQL

cli_ok($m, "migrate --no-tablespaces $_->[0]", 2, $_->[1], "refused: $_->[0]")
  for [ '--exclude-table=nothing*', qr/--exclude-table=nothing\* matches nothing/ ],
  [ '--exclude-schema=other', qr/--exclude-schema=other matches nothing/ ],
  [ '--exclude-table=cache', qr/--exclude-table=cache matches nothing/ ],
  [ '--exclude-role=nobody_', qr/--exclude-role=nobody_ matches nothing/ ],
  [ '--exclude-extension=x', qr/--exclude-extension=x matches nothing/ ],
  [ '--exclude-schema=a.b', qr/too many dots/ ],
  [ '--exclude-table=orders', qr/view public.big_orders depends on table public.orders/ ],
  [ '--exclude-table=customers', qr/orders_customer_fkey .* depends on table public.customers/ ],
  [ '--exclude-table=events', qr/table public.events_1 depends on table public.events/ ],
  [ '--exclude-table=orders_id_seq', qr/depends on sequence public.orders_id_seq/ ],
  [ '--exclude-table-data=customers', qr/foreign key to table "public.customers", whose rows/ ],
  [ '--exclude-role=cloudadmin', qr/schema provider depends on role cloudadmin/ ];
cli_ok(
	$m, 'check --no-tablespaces --exclude-table-data=events',
	0,
	qr/rows of table "public.events" are in its partitions/,
	'the rows of a partitioned table');

sql($source, 'ALTER ROLE mover SET search_path = public, "Other"');
$m->{user} = 'mover';
cli_ok($m, 'check --exclude-table=audit_?', 2, qr/in more than one schema/, 'an ambiguous name');
sql($source, 'ALTER ROLE mover RESET search_path');
cli_ok($m, 'check', 2, qr/cannot read "provider.heartbeat"/, "a provider's table is in the way");

cli_ok(
	$m,
	'migrate --exclude-schema=provider --exclude-role=cloud* --exclude-table=audit_? '
	  . '--exclude-table-data=sessions --exclude-table-data="Other".cache '
	  . '--exclude-extension=pg_buffercache --no-tablespaces',
	0,
	qr/copied and verified/,
	'but not once it is left out');
is( admin($m, 'target', <<~'SQL'),
	SELECT string_agg(oid::regclass::text, ' ' ORDER BY relname, oid::regclass::text) FROM pg_class
	WHERE relnamespace::regnamespace::text IN ('public', '"Other"', 'provider') AND relkind <> 'i';
	SELECT count(*) FROM pg_roles WHERE rolname = 'cloudadmin';
	SELECT count(*) FROM sessions;
	SELECT count(*) FROM "Other".audit_1;
	SQL
	qq{"Other".audit_1 big_orders "Other".cache customers events events_1 orders orders_id_seq sessions\n0\n0\n1},
	'the target has the rest');

admin($m, 'source', <<~'SQL');
	CREATE TABLE provider.newer (n int);
	SET ROLE app;
	CREATE TABLE audit_2 (n int);
	CREATE TABLE added (n int) TABLESPACE fast;
	SQL
cli_ok($m, 'migrate', 0, qr/verified/, 'a later run remembers the filters');
is(admin($m, 'target', "SELECT to_regclass('audit_2'), to_regclass('added')"),
	'|added', 'and applies them to new tables');
cli_ok($m, 'migrate --exclude-table=audit_?', 0, qr/verified/, 'they can be given again');
cli_ok($m, 'migrate --exclude-table=added', 2, qr/which the target has already/,
	'but not for that');

my $provider = $source->background_psql(
	'shop',
	connstr => $source->connstr('shop') . ' user=cloudadmin',
	extra_params => ['--username=cloudadmin']);
cli_ok($m, 'switchover', 0, qr/writes now/, "the provider's session is not in the way");
$provider->quit;
is(admin($m, 'target', 'SELECT count(*) FROM "Other".cache'),
	0, 'and no rows are carried that are left out');

done_testing();
