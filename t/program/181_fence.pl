# One server is open, never two and never none.
#
# Needs servers: 15
# Slow

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use JSON::PP;
use PostgreSQL::Test::Utils;
use SyncpoolTest;
use SyncpoolTest::Command;
use Test::More;

my $m = new_migration();
my ($source, $target) = @$m{qw(source target)};
plan skip_all => 'needs stop points' unless has_stop_points($target);

my $superuser = sql($source, 'SELECT current_user');

sub only_open_ok
{
	my ($migration, $side, $name) = @_;

	return is(join(' ', grep { takes_writes($migration, $_) } qw(source target)),
		$side, "$name: only the $side is open");
}

sub status
{
	my ($migration) = @_;
	return decode_json((cli($migration, 'status', '--json'))[1]);
}

# Runs a switchover up to the point, does something, and returns its status and output.
sub disturbed
{
	my ($migration, $point, $action, @options) = @_;
	my $process = suspend_cli($migration, $point, 'switchover', @options);

	$action->($process);
	$process->{harness}->signal('CONT');
	return join ' ', finish_cli($process);
}

create_ledger($m);
sql($source, 'ALTER ROLE app REPLICATION; CREATE ROLE watcher LOGIN IN ROLE pg_monitor');
cli_ok($m, 'migrate', 0, qr/verified/, 'migrate');

my $watcher = {
	%$m,
	user => 'watcher',
	options => [ '--target=' . $target->connstr('shop') . ' user=watcher' ] };
is_deeply(
	[ @{ status($watcher) }{qw(phase writable health)} ],
	[qw(migrated source streaming)],
	'pg_monitor is enough for status');
like(status($watcher)->{lag_seconds}, qr/^[\d.]+$/, 'with the lag in seconds');

# A synchronous standby that is down, before and while writes are stopped.
reload_settings($target, synchronous_standby_names => 'absent');
cli_ok($m, 'switchover --timeout=1s', 2, qr/synchronous standby/, 'no standby');
reload_settings($target, synchronous_standby_names => '');
like(
	disturbed(
		$m, 'carried', sub { reload_settings($target, synchronous_standby_names => 'absent') },
		'--timeout=5s'),
	qr/\A2 .*timed out/s,
	'a standby that goes meanwhile');
reload_settings($target, synchronous_standby_names => '');
only_open_ok($m, 'source', 'no standby');

# The backend that has our lock goes silent.
my $frozen;
my $freeze = sub {
	$frozen = sql($source, "SELECT pid FROM pg_locks WHERE locktype = 'advisory'");
	freeze_process($source, $frozen);
};
like(
	disturbed($m, 'fenced', $freeze, '--timeout=2s'),
	qr/\A2 .*takes writes again/s,
	'a silent connection');
only_open_ok($m, 'source', 'a silent connection');
thaw_process($frozen);
like(
	disturbed($m, 'fenced', sub { $freeze->(); $_[0]{harness}->signal('INT') }, '--timeout=1h'),
	qr/\A1 .*interrupted.*takes writes again/s,
	'Ctrl-C with a silent connection');
only_open_ok($m, 'source', 'Ctrl-C');
thaw_process($frozen);
cli_ok($m, 'rollback', 2, qr/no switchover to roll back/, 'which leaves no lock behind');

# An apply worker that fails is named as the cause.
admin($m, 'target', "ALTER TABLE journal ADD CONSTRAINT objection CHECK (token <> 'bad')");
admin($m, 'source', "INSERT INTO journal VALUES ('bad')");
cli_ok($m, 'switchover --timeout=3s', 2, qr/failing: .*objection/, 'a failing apply worker');
admin($m, 'target', 'ALTER TABLE journal DROP CONSTRAINT objection');
wait_until('replication to go on', sub { status($m)->{ready} });

# Neither a superuser nor a WAL sender gets through, though they ask for a writable transaction.
my @clients = (
	start_client($m, 'source', user => $superuser),
	start_client($m, 'source', user => 'app replication=database'));
wait_acknowledged(@clients);
my $fenced = {
	%$m,
	options => [
		map { "--$_=" . $m->{$_}->connstr('shop') . ' target_session_attrs=read-write' }
		  qw(source target) ] };
cli_ok($fenced, 'switchover --reverse', 0, qr/writes now/, 'switchover under such writers');
like(
	sql_error($source, "BEGIN READ WRITE; INSERT INTO journal VALUES ('late')", db => 'shop'),
	qr/pg_syncpool has closed this database/,
	'the old server refuses a superuser');
stop_client(@clients);
nothing_lost_ok($m, 'target', \@clients, 'switchover');
is(status($watcher)->{phase}, 'switched over', 'pg_monitor sees that');

# What still gets written there is named.
admin($m, 'source', <<~'SQL');
	ALTER TABLE ledger DISABLE TRIGGER ALL;
	INSERT INTO ledger (token) VALUES ('forced');
	ALTER TABLE ledger ENABLE TRIGGER ALL;
	SET session_replication_role = replica;
	INSERT INTO journal VALUES ('forced');
	SQL
is_deeply(status($m)->{written_after_fence}, [qw(public.journal public.ledger)], 'status');
cli_ok($m, $_, 2, qr/"public.journal" has been written to on the source/, "$_ refuses")
  for qw(rollback finish);
cli_ok($m, 'verify --repair', 0, qr/repairing/, 'the remedy');
cli_ok($m, 'rollback --reverse', 0, qr/writes now/, 'rollback');
same_contents_ok($m, 'rollback');
is(admin($m, 'source', "SELECT count(*) FROM pg_trigger WHERE tgname = 'syncpool_fence'"),
	0, 'the server in use has no guards');

cli_ok($m, 'switchover', 0, qr/gets no more changes/, 'switchover without a way back');
my $mistyped = { %$m, options => [ '--target=' . $target->connstr('shpo') ] };
cli_ok($mistyped, 'finish', 2, qr/Check --target/, 'finish with a mistyped target');
cli_ok($m, 'finish', 0, qr/source stays closed/, 'finish');
only_open_ok($m, 'target', 'finish');

# Several databases move together.
sql($_, 'DROP DATABASE shop') for $source, $target;
my @databases = map { +{ %$m, db => $_ } } qw(one two);
for my $each (@databases)
{
	sql($source, "CREATE DATABASE $each->{db} OWNER app");
	admin($each, 'source', 'SET ROLE app; CREATE TABLE t (id int PRIMARY KEY)');
}
my $all = { %$m, db => 'postgres', options => [qw(--all-databases --exclude-database=post*)] };
cli_ok($all, 'migrate', 0, qr/(?:verified.*){2}/s, 'two databases');

my $stray = sub { admin($databases[1], 'target', 'INSERT INTO t VALUES (1)') };
like(disturbed($all, 'carried', $stray), qr/\A2 /, 'the second is refused at the last moment');
only_open_ok($_, 'source', $_->{db}) for @databases;
cli_ok($all, 'verify --repair', 0, qr/repairing/, 'mended');

my $process = suspend_cli($all, 'one-committed', 'switchover');
$process->{harness}->signal('KILL');
finish_cli($process);
ok(!takes_writes($databases[1], 'source'), 'after the first commit, the second stays closed');
cli_ok($all, 'switchover', 0, qr/already.*writes now/s, 'and goes forward');
only_open_ok($_, 'target', $_->{db}) for @databases;

done_testing();
