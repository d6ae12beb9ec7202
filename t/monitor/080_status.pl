# syncpool.status, and what wait() and progress say of a failing apply worker.

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use SyncpoolTest;
use Test::More;

my $pub = new_publisher(conf => "logical_decoding_work_mem = 64kB\nautovacuum = off");
my $sub = new_subscriber();

sub status
{
	my ($columns, $name) = @_;
	return "SELECT $columns FROM syncpool.status WHERE subname = '" . ($name // 'sub') . "'";
}

sub status_becomes
{
	my ($columns, $expected, $name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return sql_becomes($sub, status($columns), $expected, $name);
}

sub recovers
{
	my ($name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	wait_caught_up($pub);
	return status_becomes('health, lag_bytes, lag, last_error, last_error_at',
		'streaming|0|00:00:00||', $name);
}

# The error has to stand through the worker's restarts.
sub stays_failing
{
	my ($pattern, $name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	my (%times, %seen);

	wait_sql($sub, status("last_error ~ '$pattern'"));
	wait_until(
		'several failures',
		sub {
			my ($state, $time) = split /#/,
			  sql($sub,
				status("health, last_error ~ '$pattern', lag_bytes > 0, '#', last_error_at"));
			$seen{$state} = $times{$time} = 1;
			return keys %times > 3;
		});
	return is(join(' ', keys %seen), 'failing|t|t|', $name);
}

sql($_, <<~'SQL') for $pub, $sub;
	CREATE TABLE t (id int PRIMARY KEY, note text);
	CREATE TABLE parted (id int PRIMARY KEY) PARTITION BY RANGE (id);
	CREATE TABLE part1 PARTITION OF parted FOR VALUES FROM (0) TO (10);
	SQL
sql($pub, 'INSERT INTO t SELECT generate_series(1, 100)');
sql($sub, 'INSERT INTO t VALUES (1)');

subscribe($pub, $sub, with => 'enabled = false, streaming = on');
is(sql($sub, status('health, retained_wal_bytes > 0, safe_wal_bytes, apply_pid')),
	'disabled|t||', 'a disabled subscription keeps WAL, without a limit');

my $locker = open_session($sub);
$locker->query_safe('BEGIN; LOCK TABLE t');
sql($sub, 'ALTER SUBSCRIPTION sub ENABLE');
is(sql($sub, status('health')), 'syncing', 'syncing');
$locker->query_safe('COMMIT');
status_becomes('health, last_error', 'failing|', 'a failing table');
sql($sub, "DELETE FROM t; SELECT syncpool.retry('sub')");
recovers('streaming, and no lag');

# Lag: the worker is held up in a transaction, whose commit time we know.
$locker->query_safe('BEGIN; LOCK TABLE t');
my $before = sql($pub, "SELECT now(); INSERT INTO t VALUES (101)");
status_becomes(
	"health, lag_bytes > 0, lag > '0.2 s', lag <= clock_timestamp() - '$before'",
	'streaming|t|t|t',
	'the lag is the age of the transaction at hand');
$locker->query_safe('COMMIT');
recovers('and returns to zero');

# A conflict.
sql($sub, 'INSERT INTO t VALUES (200)');
sql($pub, 'INSERT INTO t VALUES (200)');
stays_failing('t_pkey.*CONTEXT: .*finished at', 'a conflict');
like(
	sql($sub, 'SELECT waiting_for FROM syncpool.progress'),
	qr/^the apply worker, which is failing: .*t_pkey/s,
	'waiting_for has the error');
my (undef, $result, $messages) = $sub->psql('postgres', "SELECT syncpool.wait('sub', '10 ms')");
is($result, 'f', 'wait() is not true, though all tables are ready');
like($messages, qr/WARNING: .* is failing\nDETAIL: .*t_pkey/s, 'and says why');

sql($sub, 'ALTER SUBSCRIPTION sub SET (disable_on_error)');
status_becomes("health, last_error ~ 't_pkey'", 'disabled|t', 'disable_on_error keeps the error');
my ($lsn) = sql($sub, status('last_error')) =~ m{finished at (\w+/\w+)};
sql($sub, <<~"SQL");
	ALTER SUBSCRIPTION sub SKIP (lsn = '$lsn');
	ALTER SUBSCRIPTION sub SET (disable_on_error = false);
	ALTER SUBSCRIPTION sub ENABLE;
	SQL
is(sql($sub, "SET client_min_messages = warning; SELECT syncpool.wait('sub')"),
	't', 'wait() is true once the worker has got past it');
recovers('skipping the transaction clears the error');

# A partition that only the publisher has.
sql($pub, 'CREATE TABLE part2 PARTITION OF parted FOR VALUES FROM (10) TO (20)');
sql($pub, 'INSERT INTO parted VALUES (11)');
stays_failing('part2" does not exist', 'a missing partition');
sql($sub, 'CREATE TABLE part2 PARTITION OF parted FOR VALUES FROM (10) TO (20)');
recovers('creating it clears the error');

# Transactions that arrive in pieces.
my $first = 10_000;
for my $mode ('on', major_version($sub) >= 16 ? 'parallel' : ())
{
	my $last = ($first += 10_000) + 2000;
	sql($sub, "ALTER SUBSCRIPTION sub SET (streaming = $mode); INSERT INTO t VALUES ($last)");
	sql($pub, "INSERT INTO t SELECT generate_series($first, $last)");
	stays_failing("t_pkey.*$last", "a conflict with streaming = $mode");
	sql($sub, "DELETE FROM t WHERE id = $last");
	recovers('is cleared too');
}

# An error that is not logged.
reload_settings($sub, log_min_messages => 'fatal');
sql($sub, 'INSERT INTO t VALUES (300)');
sql($pub, 'INSERT INTO t VALUES (300)');
status_becomes("health, last_error ~ 't_pkey|log_min_messages'", 'failing|t', 'an unlogged error');
sql($sub, 'DELETE FROM t WHERE id = 300');
reload_settings($sub, log_min_messages => 'warning');
recovers('is cleared too');

# The WAL that may be written.
reload_settings($pub, max_slot_wal_keep_size => '64MB');
status_becomes('safe_wal_bytes BETWEEN 1 AND 90000000', 't', 'safe_wal_bytes with a limit');

# Publishers that do not answer hold up neither the view nor each other.
my $other = new_publisher(name => 'other');
sql($other, 'CREATE PUBLICATION pub');
my $conninfo = $other->connstr('postgres') =~ s/'/''/gr;
sql($sub, <<~"SQL") for 1 .. 3;
	CREATE SUBSCRIPTION a$_ CONNECTION '$conninfo password=hush' PUBLICATION pub
	SQL
wait_sql($sub, "SELECT count(*) FROM syncpool.status WHERE health = 'streaming'", 4);
my $postmaster = $other->{_pid};
kill 'STOP', $postmaster;
my $rows = sql($sub,
	'SELECT subname, health, lag_bytes IS NULL, publisher_error FROM syncpool.status ORDER BY 1');
kill 'CONT', $postmaster;
like(
	$rows,
	qr/\A(a\d\|unreachable\|t\|.*did not answer in time\n){3}sub\|streaming\|f\|\z/,
	'three silent publishers and a sound one');

$other->stop;
wait_sql($sub, status("last_error ~ 'could not connect'", 'a1'));
is(sql($sub, "SELECT subname, health FROM syncpool.get_status('a1')"),
	'a1|unreachable', 'a stopped publisher');
unlike(sql($sub, 'TABLE syncpool.status'), qr/hush/, 'no password is shown');
$other->start;
sql_becomes(
	$sub, "SELECT count(*) FROM syncpool.status WHERE health = 'streaming'",
	4, 'a lost connection is forgotten once the worker streams again');

sql($sub, 'CREATE ROLE watcher IN ROLE pg_monitor; CREATE ROLE stranger');
is(sql($sub, "SET ROLE $_->[0]; BEGIN READ ONLY; SELECT count(*) FROM syncpool.status; COMMIT"),
	$_->[1], "what $_->[0] sees")
  for [ 'watcher', 4 ], [ 'stranger', 0 ];

$locker->quit;
done_testing();
