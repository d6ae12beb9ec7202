# What the program refuses, and that the source is writable after each refusal.
#
# Needs servers: 15
# Slow

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use PostgreSQL::Test::Utils;
use SyncpoolTest;
use SyncpoolTest::Command;
use Test::More;

program_help_ok('pg_syncpool');
program_version_ok('pg_syncpool');
program_options_handling_ok('pg_syncpool');
command_fails_like([qw(pg_syncpool migrate)], qr/both --source and --target/, 'no servers');

my $m = new_migration(follow => 0);
my ($source, $target) = @$m{qw(source target)};

cli_ok($m, $_->[0], 1, $_->[1], "bad usage: $_->[0]")
  for [ 'move', qr/unknown command "move"/ ],
  [ 'migrate --reverse', qr/has no option --reverse/ ],
  [ 'migrate --jobs=0', qr/--jobs must be in range/ ],
  [ 'migrate --name=A-b', qr/--name must have/ ],
  [ 'switchover --timeout=soon', qr/--timeout must be/ ],
  [ 'check --source=postgresql://u:hunter2@[', qr/\A(?!.*hunter2).*invalid connection string/s ];
cli_ok($m, 'switchover', 2, qr/there is no migration/, 'switchover before migrate');
cli_ok({ %$m, target => $source }, 'migrate', 2, qr/same database/, 'one database twice');

create_ledger($m);
admin($m, 'source', <<~'SQL');
	SET allow_in_place_tablespaces = on;
	CREATE TABLESPACE fast LOCATION '';
	CREATE TABLE hot (n int) TABLESPACE fast;
	CREATE PUBLICATION migrate_shop;
	SQL
sql($target, 'CREATE DATABASE shop');
admin($m, 'target', "CREATE TABLE ledger (id bigint); INSERT INTO ledger VALUES (1)");
my @before = map { dump_of($m, $_) } qw(source target);
my $output = cli_ok($m, 'migrate', 2, qr/Nothing was changed/, 'migrate refuses');
like($output, $_, "and says $_")
  for qr/tablespace "fast" is not available/, qr/publication named "migrate_shop"/,
  qr/target database is not empty/;
$output = cli_ok($m, 'check --no-schema', 2, qr/"public.ledger" has rows/, 'check --no-schema');
like($output, $_, "and says $_")
  for qr/column "token" of table "public.ledger" does not exist/,
  qr/table "public.journal" does not exist/;
is_deeply([ map { dump_of($m, $_) } qw(source target) ], \@before, 'both are unchanged');

admin($m, 'source', 'DROP TABLE hot; DROP PUBLICATION migrate_shop');
admin($m, 'target', 'DROP TABLE ledger');
cli_ok(
	$m, 'check --source-from-target=dbname=missing',
	2,
	qr/target cannot subscribe .* "missing" does not exist.*--source-from-target/s,
	'an address that does not work');
cli_ok($m, 'check --pg-dump=/nowhere/pg_dump', 2, qr/could not find a pg_dump/, 'no pg_dump');

cli_ok(
	$m, 'migrate --source-from-target=dbname=postgres',
	2,
	qr/reached another database/,
	'an address that leads elsewhere');
cli_ok($m, 'migrate', 0, qr/verified/, 'migrate');
cli_ok($m, 'migrate --name=other', 2, qr/part of another migration/, 'a second migration');
cli_ok($m, 'rollback', 2, qr/no switchover to roll back/, 'rollback before switchover');
cli_ok(
	$m,
	'finish --target='
	  . join('', 'postgresql:///postgres?host=', $target->host, '&port=', $target->port),
	2,
	qr/replicating with another target/,
	'finish with the wrong target');

sql($target, 'ALTER DATABASE shop CONNECTION LIMIT -1');
cli_ok($m, 'switchover', 2, qr/target has been opened/, 'a target that was opened by hand');

# A difference fails migrate, and then stops the switchover.
admin($m, 'target', "INSERT INTO journal VALUES ('stray', 0)");
cli_ok($m, 'migrate', 1, qr/journal differs/, 'migrate finds a difference');
cli_ok($m, 'switchover', 2, qr/not run to its end/, 'no switchover then');
admin($m, 'target', 'DELETE FROM journal');
cli_ok($m, 'migrate', 0, qr/verified/, 'until it is mended');

sub source_is_open_ok
{
	my ($name) = @_;
	return ok(takes_writes($m, 'source') && !takes_writes($m, 'target'),
		"$name: only the source takes writes");
}

admin($m, 'source', 'ALTER TABLE ledger ADD COLUMN extra int');
cli_ok($m, 'switchover', 2, qr/column public.ledger.extra is missing/, 'a new column');
admin($m, 'source',
	'ALTER TABLE ledger DROP COLUMN extra; CREATE UNIQUE INDEX once ON ledger (token)');
cli_ok($m, 'switchover', 2, qr/once is missing on the target/, 'a new index');
cli_ok($m, 'migrate --no-verify', 0, qr/creating the objects/, 'which migrate creates');

SKIP:
{
	skip 'needs stop points', 1 unless has_stop_points($target);

	# Do something while the switchover stands at a point, and test how it ends.
	my $disturbed = sub {
		my ($name, $point, $action, $expected, $pattern, @options) = @_;
		my $process = suspend_cli($m, $point, 'switchover', '--reverse', @options);

		$action->($process);
		$process->{harness}->signal('CONT');
		my ($status, $text) = finish_cli($process);
		is($status, $expected, "$name: exit status");
		like($text, $pattern, "$name: message");
		source_is_open_ok($name);
		is(admin($m, 'source', 'SELECT count(*) FROM pg_subscription'),
			0, "$name: no way back is left");
	};

	my $blocker = open_session($target, db => 'shop');
	$disturbed->(
		'a target that lags',
		'prepared',
		sub {
			$blocker->query_safe('BEGIN READ WRITE; LOCK ledger');
			admin($m, 'source', "SELECT enter('held up')");
		},
		2,
		qr/timed out while waiting for the target to catch up/,
		'--timeout=3s');
	$blocker->quit;

	$disturbed->(
		'a prepared transaction',
		'prepared',
		sub {
			admin($m, 'source',
				"BEGIN; INSERT INTO ledger DEFAULT VALUES; PREPARE TRANSACTION 'x'");
		},
		2,
		qr/transaction "x" is prepared/);
	admin($m, 'source', "COMMIT PREPARED 'x'");

	$disturbed->(
		"a superuser's write",
		'carried',
		sub {
			admin($m, 'source',
				"SET session_replication_role = replica; INSERT INTO scratch (token) VALUES ('late')"
			);
		},
		2,
		qr/something has written to the source/);

	$disturbed->(
		'Ctrl-C', 'fenced',
		sub {
			cli_ok($m, 'status', 0, qr/Writes go to: neither/, 'status while writes are stopped');
			$_[0]{harness}->signal('INT');
		},
		1,
		qr/interrupted.*takes writes again/s);

	$disturbed->(
		'a table at the last moment',
		'prepared',
		sub {
			admin($m, 'source', 'CREATE TABLE last_moment AS SELECT 1 AS n');
			cli_ok($m, 'finish', 2, qr/another pg_syncpool command/, 'one command at a time');
		},
		2,
		qr/definition, role or setting has changed/);
	admin($m, 'source', 'DROP TABLE last_moment');

	# Killed with both servers closed; rollback gives the attempt up.
	my $process = suspend_cli($m, 'before-commit', 'switchover', '--reverse');
	$process->{harness}->signal('KILL');
	finish_cli($process);
	cli_ok($m, 'rollback', 0, qr/source takes them again/, 'rollback of half a switchover');
	source_is_open_ok('half a switchover');
}

# Neither a superuser who heeds the default, nor writes to another database, are in the way.
my @clients = (
	start_client($m, 'source', user => sql($source, 'SELECT current_user'), settings => ''),
	start_client($m, 'source'));
create_tables($source, undef);
my $elsewhere = start_writers($source, ['t1'], clients => 1, long_ms => 0);
wait_acknowledged(@clients);

# This one has passed the connection limit, but pg_stat_activity may not show it yet.
my $slow = has_stop_points($target) && suspend_cli($m, 'prepared', 'switchover');
push @clients, do
{
	local $ENV{PGOPTIONS} = '-c post_auth_delay=2';
	start_client($m, 'source');
};
wait_until(
	'a session that is starting',
	sub {
		sql($source, <<~'SQL') eq 't';
			CREATE TEMP TABLE seen AS SELECT virtualtransaction FROM pg_locks
			WHERE classid = 'pg_database'::regclass;
			SELECT pg_sleep(0.3) \gset
			SELECT count(*) > 0 FROM pg_locks JOIN seen USING (virtualtransaction)
			SQL
	});
$slow->{harness}->signal('CONT') if $slow;
is(($slow ? finish_cli($slow) : cli($m, 'switchover'))[0], 0, 'switchover');
stop_writers($elsewhere);
stop_client(@clients);
nothing_lost_ok($m, 'target', \@clients, 'switchover');
same_contents_ok($m, 'switchover');

cli_ok($m, 'finish --keep-fence', 0, qr/removed/, 'finish --keep-fence');
ok(!takes_writes($m, 'source') && takes_writes($m, 'target'), 'the source stays closed');

done_testing();
