# What is done to the stream or its receiver by hand is seen, even if it comes late or does not last.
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

my $m = new_migration(follow => 0, conf => 'wal_retrieve_retry_interval = 100ms');
plan skip_all => 'needs stop points' unless has_stop_points($m->{target});

# Runs a dry run, and the action between its comparison and its copy of a large object.
sub during_copy
{
	my ($action) = @_;
	my $blocker = open_session($m->{target}, db => 'shop');

	admin($m, 'source', 'SELECT lo_put(5000, 0, random()::text::bytea)');
	$blocker->query_safe("BEGIN READ WRITE; COMMENT ON LARGE OBJECT 5000 IS 'busy'");
	my $process = start_cli($m, qw(switchover --dry-run));
	wait_sql($m->{target},
		"SELECT count(*) FROM pg_locks WHERE locktype = 'object' AND NOT granted", 1);
	$action->();
	$blocker->quit;
	return join ' ', finish_cli($process);
}

sub streaming
{
	wait_until('replication to go on', sub { (cli($m, 'status'))[1] =~ /would be accepted/ });
	return;
}

my $view = 'CREATE OR REPLACE VIEW sums AS SELECT count(*) FROM orders GROUP BY ROLLUP';
my $function = "CREATE FUNCTION bump() RETURNS trigger LANGUAGE plpgsql"
  . " AS 'BEGIN NEW.n = NEW.n + 1; RETURN NEW; END'";
my $trigger = 'CREATE TRIGGER bump BEFORE INSERT ON orders FOR EACH ROW EXECUTE FUNCTION bump()';
my $always = 'ALTER TABLE orders ENABLE ALWAYS TRIGGER bump';
admin($m, 'source', <<~"SQL");
	CREATE TABLE orders (id int PRIMARY KEY, n int);
	CREATE TABLE lists (id int PRIMARY KEY, items text[]);
	$view (id, n);
	$function;
	$trigger;
	$always;
	CREATE PUBLICATION feed FOR TABLE orders;
	CREATE UNLOGGED TABLE day AS SELECT 1 AS n;
	CREATE UNLOGGED TABLE night AS SELECT 2 AS n;
	SELECT lo_create(5000);
	SQL
cli_ok($m, 'migrate', 0, qr/verified/, 'migrate');

admin($m, 'source', "$view ((id, n))");
cli_ok($m, 'verify', 1, qr/sums differs/, 'brackets that group');
admin($m, 'target', "$view ((id, n))");

my $publish = 'ALTER PUBLICATION migrate_shop SET';
admin($m, 'source', "$publish (publish_via_partition_root)");
cli_ok($m, 'verify', 1, qr/\Q$publish\E .*publish_via_partition_root = false/, 'via the root');
admin($m, 'source', "$publish (publish_via_partition_root = false)");

my $subscribe = 'ALTER SUBSCRIPTION migrate_shop SET PUBLICATION migrate_shop';
like(
	during_copy(sub { admin($m, 'target', "$subscribe, feed WITH (refresh = false)") }),
	qr/\A2 .*\Q$subscribe\E/s,
	'a second publication, after the comparison');
admin($m, 'target', "$subscribe WITH (refresh = false)");
streaming();

like(during_copy(sub { admin($m, 'target', $always) }), qr/\A0 /, 'a trigger is enabled then');
is(admin($m, 'target', "SELECT tgenabled FROM pg_trigger WHERE tgname = 'bump'"),
	'O', 'and is parked again');

like(
	during_copy(sub { sql($m->{target}, 'ALTER DATABASE shop ALLOW_CONNECTIONS false') }),
	qr/\A2 .*ALLOW_CONNECTIONS/s,
	'the target would let nobody in');
sql($m->{target}, 'ALTER DATABASE shop ALLOW_CONNECTIONS true');

admin($m, $_, 'DROP TRIGGER bump ON orders') for qw(source target);
my $process = suspend_cli($m, 'carried', qw(switchover --reverse));
admin($m, 'target', <<~'SQL');
	ALTER TABLE day RENAME TO dusk;
	ALTER TABLE night RENAME TO day;
	ALTER TABLE dusk RENAME TO night;
	SQL
$process->{harness}->signal('CONT');
is((finish_cli($process))[0], 0, 'two tables swap names after the last pass');
same_contents_ok($m, 'switchover');
is(admin($m, 'source', 'SELECT count(*) FROM pg_event_trigger'), 0, 'which makes no event trigger');
wait_sql($m->{source},
	"SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pg_syncpool'", 0);
cli_ok($m, 'verify', 0, qr/has the same/, 'verify');
unlike(
	cli_ok($m, 'rollback --dry-run --verify=changed', 0, qr/accepted/, 'a dry run'),
	qr/comparing the contents/,
	'compares nothing again');
admin($m, $_, "$trigger; $always") for qw(source target);
admin($m, 'target', 'INSERT INTO orders VALUES (1, 1)');
wait_sql($m->{source}, 'SELECT count(*) FROM orders', 1, db => 'shop');
admin($m, $_, 'DROP TRIGGER bump ON orders') for qw(source target);
cli_ok($m, 'rollback --dry-run --verify=changed', 2, qr/orders differs/, 'a trigger came and went');

cli_ok($m, 'verify --repair', 0, qr/repairing/, 'the remedy');

$process = suspend_cli($m, 'prepared', 'rollback');
reload_settings($m->{source}, array_nulls => 'off');
admin($m, 'target', "INSERT INTO lists VALUES (1, '{NULL}')");
wait_sql($m->{source}, 'SELECT count(*) FROM lists', 1, db => 'shop');
$process->{harness}->signal('CONT');
like(
	join(' ', finish_cli($process)),
	qr/\A2 .*lists differs/s,
	'a reload changes how rows are read');
reload_settings($m->{source}, array_nulls => 'on');
cli_ok($m, 'verify --repair', 0, qr/repairing/, 'the remedy');

admin($m, 'source', 'CREATE TABLE stray (id int)');
cli_ok($m, $_, 2, qr/public.stray/, "$_ names an empty table") for qw(rollback finish);
admin($m, 'source', 'DROP TABLE stray; DROP SCHEMA syncpool_migration CASCADE; DELETE FROM orders');
cli_ok($m, 'finish', 2, qr/syncpool_migration has been dropped/, 'without the guards');

# In core, an update can fail as a publication of its table is dropped.
$process = suspend_cli($m, 'identities-restored', qw(finish --accept=written:database));
is(admin($m, 'target', "SELECT count(*) FROM pg_publication_tables WHERE pubname ~ '^migrate'"),
	0, 'finish empties the publication first');
$process->{harness}->signal('CONT');
is((finish_cli($process))[0], 0, 'finish');

# With event triggers, which --no-follow-schema does without.
$m = new_migration();
admin($m, 'source', "CREATE TABLE orders (id int PRIMARY KEY, n int); $function");
cli_ok($m, 'migrate', 0, qr/verified/, 'migrate');
cli_ok($m, 'switchover --reverse', 0, qr/writes now/, 'switchover');
$process = suspend_cli($m, 'prepared', 'rollback');
admin($m, 'source', "$trigger; $always");
admin($m, 'target', 'INSERT INTO orders VALUES (2, 2)');
wait_sql($m->{source}, 'SELECT n FROM orders WHERE id = 2', 3, db => 'shop');
admin($m, 'source', 'DROP TRIGGER bump ON orders');
$process->{harness}->signal('CONT');
like(
	join(' ', finish_cli($process)),
	qr/\A2 .*orders differs/s,
	'a trigger comes and goes during the rollback');
cli_ok($m, 'verify --repair', 0, qr/repairing/, 'the remedy');

cli_ok($m, 'rollback', 0, qr/writes now/, 'rollback');
same_contents_ok($m, 'rollback');

done_testing();
