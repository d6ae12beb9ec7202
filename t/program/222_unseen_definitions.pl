# What pg_dump or the event triggers do not see is carried, or refused by name.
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

my $m = new_migration();
plan skip_all => 'needs stop points' unless has_stop_points($m->{target});

# Returns the status and the output of a switchover, with the action between its proof and its fence.
sub after_proof
{
	my ($action, @options) = @_;
	my $process = suspend_cli($m, 'prepared', 'switchover', @options);

	$action->();
	$process->{harness}->signal('CONT');
	return join ' ', finish_cli($process);
}

admin($m, 'source', <<~'SQL');
	CREATE ROLE clerk;
	ALTER ROLE app REPLICATION;
	CREATE EXTENSION pg_trgm;
	CREATE TYPE span AS RANGE (subtype = int);
	CREATE TABLE orders (id int PRIMARY KEY, number int UNIQUE DEFERRABLE);
	CREATE SEQUENCE tickets CACHE 20;
	CREATE TABLE parent (n int CONSTRAINT positive CHECK (n > 0));
	CREATE TABLE child () INHERITS (parent);
	GRANT ALL ON orders TO app, clerk;

	CREATE SCHEMA day CREATE TABLE shifts (id int PRIMARY KEY);
	CREATE SCHEMA night CREATE TABLE shifts (id int PRIMARY KEY);
	CREATE TABLE address (street text, town text);
	CREATE TABLE people (id int PRIMARY KEY, home address);
	INSERT INTO people VALUES (1, ('a', 'b'));
	CREATE FUNCTION rate() RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT 1';
	CREATE TABLE prices (id int PRIMARY KEY, gross int GENERATED ALWAYS AS (id * rate()) STORED);

	CREATE TABLE information_schema.notes (n int);
	CREATE TABLE queue (n int);
	CREATE FUNCTION pop() RETURNS int RETURN 1;
	ALTER EXTENSION pg_trgm ADD TABLE queue;
	ALTER EXTENSION pg_trgm ADD FUNCTION pop;
	SQL
my $output = cli_ok($m, 'migrate', 2, qr/information_schema.notes.*neither/, 'what no dump has');
is_deeply(
	[ sort $output =~ /error: (.*) on the source has been added to extension/g ],
	[ 'function public.pop()', 'table public.queue' ],
	'and what was added to an extension');
admin($m, 'source', <<~'SQL');
	ALTER TABLE information_schema.notes SET SCHEMA public;
	ALTER EXTENSION pg_trgm DROP TABLE queue;
	ALTER EXTENSION pg_trgm DROP FUNCTION pop;
	SQL
cli_ok($m, 'migrate --no-follow-schema', 0, qr/verified/, 'the remedies');

# From 17 on, a multirange has the privileges of its range.
my @types = ('people', $m->{source}->pg_version < 17 ? 'span_multirange' : ());
admin(
	$m, 'source',
	'GRANT pg_read_all_data TO pg_monitor; GRANT SELECT (xmin) ON orders TO clerk;' . join '',
	map { "REVOKE USAGE ON TYPE $_ FROM PUBLIC;" } @types);
my $adopt = 'ALTER TABLE child ADD CONSTRAINT positive CHECK (n > 0)';
admin($m, 'target', "ALTER TABLE orders DISABLE TRIGGER ALL; $adopt");
$output = cli_ok(
	$m, 'switchover', 2,
	qr/orders differs.*DISABLE TRIGGER ALL FOR orders_number_key/,
	'a constraint that is off');
like($output, qr/privileges of [a-z ]+ public\.$_:/, "privileges on $_") for @types, 'orders.xmin';
like($output, qr/privileges of role pg_monitor/, 'a membership of a predefined role');
like($output, qr/positive on public.child differs/, "a constraint that has become a child's own");
admin($m, 'source', $adopt);
admin($m, 'target', 'ALTER TABLE orders ENABLE TRIGGER ALL');

my $swap =
  'ALTER SCHEMA day RENAME TO dusk; ALTER SCHEMA night RENAME TO day; ALTER SCHEMA dusk RENAME TO night';
my $rate = "CREATE OR REPLACE FUNCTION rate() RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT 2'";
for my $case (
	[ "$swap; INSERT INTO day.shifts VALUES (1); $swap", 'night.shifts' ],
	[ 'ALTER TABLE address DROP town; ALTER TABLE address ADD town text', 'public.people' ],
	[ "$rate; INSERT INTO prices VALUES (1)", 'public.prices' ])
{
	admin($m, 'source', $case->[0]);
	if ($case->[1] =~ /prices/)
	{
		wait_sql($m->{target}, 'SELECT count(*) FROM prices', 1, db => 'shop');
		admin($m, 'target', $rate);
	}
	cli_ok(
		$m, 'switchover --verify=changed --accept=privileges:*',
		2, qr/\Q$case->[1]\E differs/,
		$case->[0]);
	cli_ok($m, 'verify --repair', 0, qr/repairing/, 'mended');
}

admin($m, 'target', <<~'SQL');
	CREATE TRIGGER idle BEFORE UPDATE ON people FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger();
	ALTER TABLE people ENABLE ALWAYS TRIGGER idle;
	DROP TRIGGER idle ON people;
	SQL
cli_ok(
	$m, 'switchover --verify=none',
	2,
	qr/"public.people" has been written/,
	'a trigger came and went');

admin($m, 'target', "BEGIN; GRANT ALL ON people TO clerk; PREPARE TRANSACTION 'late'");
cli_ok($m, 'switchover', 2, qr/prepared on the target/, 'a prepared transaction on the target');
admin($m, 'target', "ROLLBACK PREPARED 'late'");

my $view =
  'CREATE OR REPLACE VIEW everybody AS SELECT %s FROM people p FULL JOIN orders USING (id)';
admin($m, 'source', sprintf($view, 'p.id'));
admin($m, 'target', sprintf($view, 'id'));
cli_ok($m, 'verify', 1, qr/everybody differs/, 'a column that a join has merged');
admin($m, $_, 'DROP VIEW everybody') for qw(source target);

$m->{target}->stop;
admin($m, 'source', "UPDATE people SET home = ('c', 'd')");
wait_sql($m->{source}, 'SELECT count(*) FROM pg_replication_slots WHERE active', 0);
admin($m, 'source', "SELECT pg_replication_slot_advance('migrate_shop', pg_current_wal_lsn())");
$m->{target}->start;
wait_sql($m->{target}, 'SELECT count(received_lsn) FROM pg_stat_subscription', 1);
cli_ok($m, 'switchover --verify=changed', 2, qr/people differs/, 'a gap while the target was down');
cli_ok($m, 'verify --repair', 0, qr/repairing/, 'mended');

admin($m, 'source', "ALTER PUBLICATION migrate_shop SET (publish = 'insert')");
cli_ok($m, 'verify', 1, qr/leaves out some kinds/, 'verify looks at the publication');
admin($m, 'source',
	"ALTER PUBLICATION migrate_shop SET (publish = 'insert, update, delete, truncate')");

like(
	after_proof(sub { admin($m, 'source', 'CREATE SCHEMA syncpool_notes') }),
	qr/\A2 .*changed since/s,
	'a reserved name after the proof');
admin($m, 'source', 'DROP SCHEMA syncpool_notes');

set_stop_point($m->{target}, 'before-snapshot', 'wait');
like(
	after_proof(sub { admin($m, 'target', "SELECT syncpool.resync('migrate_shop', 'people')") }),
	qr/\A2 .*"public.people" has not been synced/s,
	'a table is being copied again');
clear_stop_point($m->{target}, 'before-snapshot');

# These sessions were there before the move.
admin($m, $_, 'REVOKE INSERT, UPDATE, DELETE ON orders FROM clerk') for qw(source target);
my $cacher = open_session($m->{target}, db => 'shop');
$cacher->query_safe("BEGIN READ WRITE; SELECT nextval('tickets'); COMMIT");
my $sender = $m->{source}->background_psql('shop', replication => 'database user=app');
$sender->query_safe('CREATE_REPLICATION_SLOT held TEMPORARY LOGICAL pgoutput');
my $pid = $sender->query_safe('SELECT pg_backend_pid()');
my $last = admin($m, 'source', "SELECT max(nextval('tickets')) FROM generate_series(1, 10)");

like(after_proof(sub { $sender->query_safe('BEGIN; INSERT INTO orders VALUES (1)') }),
	qr/\A0 /, 'switchover');
is(sql($m->{source}, "SELECT count(*) FROM pg_stat_activity WHERE pid = $pid"),
	0, 'a WAL sender that holds a slot and does not stream is ended');
$sender->{run}->kill_kill;
cmp_ok($cacher->query_safe("SET default_transaction_read_only = off; SELECT nextval('tickets')"),
	'>', $last, 'a cached value is not used twice');
$cacher->quit;
my $privileges = "SELECT privilege_type FROM pg_class, aclexplode(relacl)"
  . " WHERE relname = 'orders' AND grantee = 'clerk'::regrole ORDER BY 1";
is(admin($m, 'target', $privileges), admin($m, 'source', $privileges), 'no MAINTAIN is left over');

done_testing();
