# A move leaves alone what other databases and subscriptions of a server need, and says so.

use strict;
use warnings FATAL => 'all';

use SyncpoolTest;
use SyncpoolTest::Command;
use Test::More;

my $m = new_migration(version => undef);
my ($source, $target) = @$m{qw(source target)};
my $roles = 'SELECT rolname, rolcanlogin, rolpassword, (SELECT count(*) FROM pg_auth_members'
  . ' WHERE member = a.oid) FROM pg_authid a ORDER BY 1';

sql($source, $_) for <<~'SQL', 'CREATE DATABASE billing OWNER biller';
	CREATE ROLE admins;
	CREATE ROLE biller LOGIN;
	CREATE ROLE cashier LOGIN PASSWORD 'first' IN ROLE admins;
	CREATE ROLE clerk;
	CREATE ROLE fired LOGIN;
	CREATE ROLE tenant LOGIN;
	SQL
admin($m, 'source', <<~'SQL');
	CREATE TABLE orders (id int PRIMARY KEY);
	CREATE TABLE audit (id serial PRIMARY KEY, tag text);
	CREATE FUNCTION audit() RETURNS event_trigger LANGUAGE plpgsql SECURITY DEFINER
		AS 'BEGIN INSERT INTO public.audit (tag) VALUES (TG_TAG); END';
	CREATE EVENT TRIGGER audit ON ddl_command_end EXECUTE FUNCTION audit();
	SQL
cli_ok($m, 'migrate', 0, qr/verified/, 'migrate');

sql($target, 'CREATE DATABASE lodging OWNER tenant');
sql($source, "DROP ROLE tenant; ALTER ROLE cashier PASSWORD 'second'");
cli_ok(
	$m, 'switchover', 2,
	qr/\A(?!.*cashier).*role tenant has been dropped on the source/s,
	'a dropped role that owns another database');
is(sql($target, "SELECT rolcanlogin FROM pg_roles WHERE rolname = 'tenant'"),
	't', 'is left as it is');

# Another subscription writes to a closed server.
my $billing = { %$m, db => 'billing' };
admin($billing, 'source', <<~'SQL');
	CREATE TABLE orders (id int PRIMARY KEY);
	CREATE PUBLICATION feed FOR TABLE orders;
	SELECT pg_create_logical_replication_slot('feed', 'pgoutput');
	SQL
my $subscribe = "CREATE SUBSCRIPTION feed CONNECTION \$\$@{[ $source->connstr('billing') ]}\$\$"
  . ' PUBLICATION feed WITH (create_slot = false, copy_data = false)';
my $unsubscribe = 'ALTER SUBSCRIPTION feed DISABLE; ALTER SUBSCRIPTION feed SET (slot_name = NONE);'
  . 'DROP SUBSCRIPTION feed';
admin($m, 'target', $subscribe);
admin($billing, 'source', 'INSERT INTO orders VALUES (1)');
wait_sql($target, 'TABLE orders', 1, db => 'shop');
admin($m, 'target', $unsubscribe);
cli_ok(
	$m, 'switchover --verify=changed --accept=role:tenant',
	2,
	qr/public.orders differs/,
	"another subscription's write to the target");
cli_ok($m, 'verify --repair', 0, qr/repairing/, 'mended');

admin($m, $_, 'ALTER EVENT TRIGGER audit ENABLE ALWAYS') for qw(target source);
cli_ok($m, 'switchover --reverse', 0, qr/writes now/, 'switchover with an always event trigger');
cli_ok($m, 'verify', 0, qr/has the same/, 'which has not fired on a closed server');

admin($m, 'source', "SET session_replication_role = replica; $subscribe");
wait_sql($source, "SELECT count(pid) FROM pg_stat_subscription WHERE subname = 'feed'", 1);
cli_ok(
	$m, 'finish', 2,
	qr/"public.orders" has been written/,
	'another subscription on the old server');
admin($m, 'source', "SET session_replication_role = replica; $unsubscribe");
cli_ok($m, 'finish', 2, qr/"public.orders" has been written/, 'also once that is gone');
cli_ok($m, 'verify --repair', 0, qr/has the same/, 'the remedy');

sql($source, "ALTER ROLE cashier PASSWORD 'third'; REVOKE admins FROM cashier; DROP ROLE fired");
sql($source, <<~'SQL');
	ALTER ROLE clerk RENAME TO teller;
	CREATE ROLE newcomer IN ROLE admins;
	ALTER ROLE ALL SET work_mem = '5MB';
	GRANT SET ON PARAMETER log_statement TO app;
	SQL
sql($target, 'DROP ROLE biller');
my $before = sql($source, $roles);
my $output = cli_ok($m, 'rollback', 2, qr/still takes the writes/,
	'roles have changed for the other database');
like($output, $_, "$_")
  for qr/password of role cashier/, qr/role fired is missing/, qr/role biller has been dropped/,
  qr/admins to newcomer/, qr/work_mem in all databases/, qr/parameter log_statement/;
cli_ok($m, 'rollback --accept=*', 0, qr/writes now/, 'rollback');
is(sql($source, $roles), $before, 'they are as that database needs them');

# The next database's roles must not get into one that is in use.
admin({ %$m, db => 'lodging' }, 'target', 'GRANT CREATE ON SCHEMA public TO admins');
cli_ok($billing, 'check', 2, qr/"newcomer" would become a member of "admins".*"lodging"/,
	'a new member');

done_testing();
