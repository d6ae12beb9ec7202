# Roles, sequences and constraints whose names are misleading.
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

sql($m->{target}, 'CREATE ROLE fired LOGIN');
admin($m, 'source', <<~'SQL');
	CREATE ROLE bob LOGIN SUPERUSER;
	CREATE SEQUENCE audit_no;
	CREATE SEQUENCE audit_free;
	CREATE TABLE audit (id serial, shared serial);
	CREATE TABLE tmp_scratch ();
	CREATE TABLE tmp_orders (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
		a int DEFAULT nextval('audit_no'), b int DEFAULT nextval('audit_shared_seq'));
	ALTER TABLE tmp_orders RENAME TO orders;
	INSERT INTO orders DEFAULT VALUES;
	SELECT nextval('audit_free'), nextval('audit_id_seq');
	SQL
cli_ok(
	$m, 'migrate --exclude-table=tmp_* --exclude-table-data=audit*',
	0,
	qr/can log in on the target: fired$/m,
	"the target's own roles are named");

admin($m, 'source', 'ALTER ROLE bob RENAME TO robert');
admin($m, 'target', 'CREATE ROLE robert LOGIN SUPERUSER');
cli_ok($m, 'switchover', 2, qr/role bob has been renamed to robert/, 'a new name that is taken');
admin($m, 'target', 'DROP ROLE bob');

admin($m, $_, 'CREATE ROLE contractor LOGIN IN ROLE pg_read_all_data') for qw(source target);
cli_ok($m, 'verify', 0, qr/has the same/, 'the remedy');
admin($m, 'source', 'DROP ROLE contractor');

my $increment = 'ALTER TABLE orders ALTER id SET INCREMENT BY 10';
my $process = suspend_cli($m, 'prepared', 'switchover');
admin($m, 'source', $increment);
$process->{harness}->signal('CONT');
like(
	join(' ', finish_cli($process)),
	qr/\A2 .*changed since/s,
	'the sequence of an identity column goes with its table, whatever its name');
admin($m, 'target', $increment);

cli_ok($m, 'switchover', 0, qr/writes now/, 'switchover');
is(admin($m, 'target', "SELECT to_regrole('contractor')"),
	'', 'a role that verify has found equal follows');
is( admin(
		$m,
		'target',
		"SELECT sequencename FROM pg_sequences WHERE schemaname = 'public' AND last_value IS NULL"),
	'audit_id_seq',
	'a wildcard leaves out only the sequence of rows that are left out');

done_testing();
