# A superuser's writes that no guard stops are carried, or else named.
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

# Returns the status and the output of a command, with the statements run at a stop point.
sub disturbed
{
	my ($command, $point, $side, $sql) = @_;
	my $process = suspend_cli($m, $point, split / /, $command);

	admin($m, $side, $sql);
	$process->{harness}->signal('CONT');
	return join ' ', finish_cli($process);
}

admin($m, 'source', <<~'SQL');
	CREATE TABLE orders (id int PRIMARY KEY);
	CREATE SEQUENCE tickets;
	CREATE UNLOGGED TABLE visits AS SELECT 1 AS n;
	CREATE MATERIALIZED VIEW totals AS SELECT sum(n) FROM visits;
	CREATE UNIQUE INDEX ON totals (sum);
	SELECT lo_from_bytea(5000, 'first'), nextval('tickets');
	SQL
cli_ok($m, 'migrate', 0, qr/verified/, 'migrate');

sql($m->{target}, 'ALTER DATABASE shop CONNECTION LIMIT -1');
admin($m, 'target', 'INSERT INTO orders VALUES (1)');
sql($m->{target}, 'ALTER DATABASE shop CONNECTION LIMIT 0');
cli_ok(
	$m, 'switchover --verify=changed',
	2,
	qr/public.orders differs/,
	'opened, written to, closed');
cli_ok($m, 'switchover --verify=none', 2, qr/"public.orders" has been written/,
	'without comparing');
admin($m, 'target', 'DELETE FROM orders');

like(
	disturbed('switchover --reverse', 'prepared', 'source',
		<<~'SQL'), qr/\A0 /, 'uncounted writes');
	SET track_counts = off;
	UPDATE visits SET n = 2;
	SQL
same_contents_ok($m, 'uncounted writes');
like(
	disturbed('rollback --reverse', 'prepared', 'target',
		<<~'SQL'), qr/\A0 /, 'an uncounted refresh');
	SET track_counts = off;
	REFRESH MATERIALIZED VIEW CONCURRENTLY totals;
	SQL
is(admin($m, 'source', 'TABLE totals'), 2, 'which has arrived');
like(disturbed('switchover --reverse', 'carried', 'source', "SELECT nextval('tickets')"),
	qr/\A0 /, 'a sequence after the last copy');
same_contents_ok($m, 'a sequence after the last copy');

like(
	disturbed('rollback --reverse', 'before-commit', 'target', <<~'SQL'),
	SELECT nextval('tickets'), lo_put(5000, 0, 'late');
	REFRESH MATERIALIZED VIEW totals;
	SQL
	qr/\A1 .*sequence "public.tickets".*view "public.totals".*large objects.*has moved/s,
	'what is written as the other server opens is named');
cli_ok($m, 'finish', 2, qr/public.tickets.*large objects/s, 'and is remembered');
cli_ok($m, 'verify --repair', 0, qr/has the same/, 'the remedy');
cli_ok($m, 'switchover --reverse', 0, qr/writes now/, 'switchover');

admin($m, 'source', <<~'SQL');
	SELECT lo_put(5000, 0, 'later');
	CREATE TABLE lost AS SELECT 1 AS n;
	SQL
cli_ok(
	$m, 'finish', 2,
	qr/"public.lost" has been written.*large objects/s,
	'a new table, a changed object');
admin($m, 'source', 'TRUNCATE lost');
cli_ok($m, 'finish', 2, qr/"public.lost" has been created/, 'even an empty one');

admin($m, 'source', 'DROP TABLE lost; CREATE UNLOGGED TABLE twice AS SELECT 1 AS n');
admin($m, 'target', 'CREATE UNLOGGED TABLE twice (n int); INSERT INTO twice VALUES (2)');
cli_ok($m, 'rollback', 2, qr/"public.twice" has been written/, 'a table that was made on both');
is(admin($m, 'source', 'TABLE twice'), 1, 'keeps its rows');
cli_ok($m, 'verify --repair', 0, qr/has the same/, 'the remedy');
for my $id (1, 2)
{
	admin($m, 'source',
			"ALTER TABLE orders DISABLE TRIGGER ALL; INSERT INTO orders VALUES ($id);"
		  . 'ALTER TABLE orders ENABLE TRIGGER ALL');
	if ($id == 2)
	{
		admin($m, 'target', 'ALTER TABLE orders ENABLE TRIGGER ALL; CREATE TABLE followed ()');
		wait_sql($m->{source}, "SELECT to_regclass('followed')", 'followed', db => 'shop');
	}
	cli_ok(
		$m, 'finish', 2,
		qr/"public.orders" has been written/,
		"a guard is switched off, time $id");
	cli_ok($m, 'verify --repair', 0, qr/repairing/, 'the remedy');
}

admin($m, 'source', 'CREATE TABLE early AS SELECT 1 AS n');
admin($m, 'target', 'CREATE TABLE early (n int); INSERT INTO early VALUES (2)');
wait_until('the way back to stop', sub { (cli($m, 'status'))[1] =~ /filled by hand/ });
is(admin($m, 'source', 'TABLE early'), 1, 'a followed table does not replace stray rows');

# Two sessions take turns with the worker, so that the remedy is tried at each of its lock requests.
my ($holder, $next) = map { open_session($m->{source}, db => 'shop') } 1, 2;
my $waiting = 'SELECT count(*) FROM pg_locks WHERE NOT granted';
$holder->query_safe('BEGIN READ WRITE; LOCK early');
for my $turn (1 .. 6)
{
	wait_sql($m->{source}, $waiting, 1);
	is($holder->query_safe("SET LOCAL lock_timeout = '500ms'; TRUNCATE early; SELECT 1"),
		1, "the remedy does not wait for the worker, turn $turn");
	send_sql($next, 'BEGIN READ WRITE; LOCK early');
	wait_sql($m->{source}, $waiting, 2);
	$holder->query_safe('ROLLBACK');
	$next->query_safe('SELECT 1');
	($holder, $next) = ($next, $holder);
}
$holder->query_safe('TRUNCATE early; COMMIT');
$_->quit for $holder, $next;
wait_sql($m->{source}, 'TABLE early', 2, db => 'shop');
cli_ok($m, 'rollback --dry-run', 0, qr/would be accepted/, 'our own copy is no stray write');
cli_ok($m, 'rollback', 0, qr/writes now/, 'rollback');
same_contents_ok($m, 'rollback');

# The run that follows a killed one makes up for its last look.
$m = new_migration();
admin($m, 'source',
	'CREATE SEQUENCE tickets; GRANT USAGE ON tickets TO app; SELECT lo_create(5000)');
cli_ok($m, 'migrate', 0, qr/verified/, 'migrate');
my $process = suspend_cli($m, 'one-committed', 'switchover');
admin($m, 'source', "SELECT nextval('tickets'), lo_unlink(5000); REVOKE ALL ON tickets FROM app");
$process->{harness}->signal('KILL');
finish_cli($process);
cli_ok($m, 'finish', 2, qr/large objects.*a sequence/s, 'finish after a kill');
cli_ok(
	$m, 'switchover', 1,
	qr/large objects.*a sequence.*privileges of sequence public.tickets/s,
	'and the next run');
cli_ok($m, 'finish', 2, qr/large objects.*a sequence.*privileges/s,
	'after which all is remembered');

# Crash recovery advances a sequence, which is no write.
$m = new_migration();
admin($m, 'source', 'CREATE SEQUENCE tickets; CREATE MATERIALIZED VIEW luck AS SELECT random()');
cli_ok($m, 'migrate', 0, qr/verified/, 'migrate');
admin($m, 'source', "SELECT nextval('tickets')");
$process = suspend_cli($m, 'one-committed', 'switchover');
$process->{harness}->signal('KILL');
finish_cli($process);
$m->{source}->stop('immediate');
$m->{source}->start;
is(admin($m, 'source', 'SELECT last_value FROM tickets'), 33, 'the old server crashes');
admin($m, 'source', 'REFRESH MATERIALIZED VIEW luck');
cli_ok($m, 'finish', 2, qr/\A(?!.*sequence).*a materialized view/s,
	'a refresh is one all the same');
cli_ok($m, 'switchover --accept=written:mat*', 0, qr/source is closed/, 'the next run succeeds');

done_testing();
