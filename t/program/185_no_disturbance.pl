# Outside the fence, no command makes a statement of the application fail or wait long.
#
# Needs servers: 15
# Needs extensions
# Slow

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use IPC::Run;
use PostgreSQL::Test::Utils;
use SyncpoolTest;
use SyncpoolTest::Command;
use Test::More;

my $m = new_migration(conf => 'autovacuum_naptime = 1');
my ($source, $target) = @$m{qw(source target)};
plan skip_all => 'needs stop points' unless has_stop_points($target);

admin($m, 'source', <<~'SQL');
	SET ROLE app;
	CREATE TABLE a_first (id int PRIMARY KEY);
	CREATE TABLE b_indexed (id int PRIMARY KEY);
	CREATE TABLE coded (code text NOT NULL, n int);
	CREATE UNIQUE INDEX coded_key ON coded (code);
	INSERT INTO coded VALUES ('a', 0);

	-- Autovacuum takes minutes over this.
	CREATE TABLE vacuumed (n int) WITH (autovacuum_vacuum_cost_delay = 100,
		autovacuum_vacuum_cost_limit = 1, fillfactor = 10);
	INSERT INTO vacuumed SELECT generate_series(1, 20000);
	SQL
wait_sql($source,
	"SELECT count(*) > 0 FROM pg_stat_activity WHERE query ~ '^autovacuum.*vacuumed'");

# This is the lock of CREATE INDEX CONCURRENTLY.
my $builder = open_session($source, db => 'shop');
$builder->query_safe('BEGIN; LOCK b_indexed IN SHARE UPDATE EXCLUSIVE MODE');
my $process = start_cli($m, 'migrate');
$process->{harness}->pump until $process->{output} =~ /has a lock on table public.b_indexed/;
is( admin($m, 'source',
		<<~'SQL'), '0', 'migrate holds no table while it waits, and names a blocker');
	SELECT count(*) FROM pg_locks WHERE relation = 'a_first'::regclass
	SQL
$builder->quit;
is((finish_cli($process))[0], 0, 'it gets past that, and past autovacuum');

is(admin($m, 'source', <<~'SQL'), '1', 'the application can replace its index, and drop NOT NULL');
	CREATE UNIQUE INDEX coded_next ON coded (code);
	DROP INDEX coded_key;
	ALTER TABLE coded ALTER code DROP NOT NULL;
	UPDATE coded SET n = n + 1 RETURNING n
	SQL
cli_ok($m, 'finish', 0, qr/removed/, 'finish');
sql($target, 'DROP DATABASE shop');

# Every command beside pgbench and a deploy.  Each statement may wait for two seconds,
# which leaves a busy machine some room.
my $application = $source->connstr('shop') . ' user=app';
my $directory = PostgreSQL::Test::Utils::tempdir();
admin($m, 'source', "DROP TABLE vacuumed; ALTER ROLE app SET lock_timeout = '2s'");
system_or_bail('pgbench', '-iq', '-I', 'dtp', $application);
admin($m, 'source', <<~'SQL');
	INSERT INTO pgbench_branches VALUES (1, 0);
	INSERT INTO pgbench_tellers SELECT generate_series(1, 10), 1, 0;
	INSERT INTO pgbench_accounts SELECT generate_series(1, 1000), 1, 0
	SQL
append_to_file("$directory/deploy", <<~'SQL');
	\set n random(1, 1000000000)
	CREATE TABLE deployed_:n (a int);
	INSERT INTO deployed_:n VALUES (1);
	UPDATE deployed_:n SET a = 2;
	ALTER TABLE coded ADD c_:n int;
	UPDATE coded SET c_:n = 1;
	ALTER TABLE coded DROP c_:n;
	SQL

my $errors = '';

sub start_pgbench
{
	my ($side, @options) = @_;

	return IPC::Run::start(
		[ 'pgbench', '-n', @options, $m->{$side}->connstr('shop') . ' user=app' ],
		'>', \my $ignored,
		'2>>', \$errors);
}

my @load = map { start_pgbench('source', '-T3600', @$_) } [qw(-c2 -R30)],
  [ '-R0.5', "-f$directory/deploy" ];

for my $command ('check', 'migrate', 'status', 'verify', 'switchover --dry-run --reverse')
{
	my ($status, $output) = cli($m, split / /, $command);

	# A deploy under way may well be seen as a difference.
	is($status, 0, $command) or diag $output if $command !~ /verify|switchover/;
}
is(scalar(grep { $_->pump_nb; $_->pumpable } @load), 2, 'both clients are still running');
$_->kill_kill for @load;
is($errors, '', 'no statement has failed');

# The real moves, with one deploy as each begins.  Only the fence ends the clients.
for ([ 'switchover', 'source' ], [ 'rollback', 'target' ])
{
	my ($command, $side) = @$_;
	my $deploy = start_pgbench($side, '-t1', "-f$directory/deploy");
	my $clients = start_pgbench($side, qw(-T3600 -c2 -R30));

	$errors = '';
	$process = suspend_cli($m, 'prepared', $command, '--reverse');
	$deploy->finish;
	$clients->pump_nb;
	is($errors, '', "$command: no statement fails before the fence");
	$process->{harness}->signal('CONT');
	my ($status, $output) = finish_cli($process);

	# A deploy that ends after the proof has it refused.
	($status, $output) = cli($m, $command, '--reverse') if $output =~ /changed since the comp/;
	is($status, 0, "$command under pgbench and a deploy") or diag $output;
	$clients->finish;
	same_contents_ok($m, $command);
}

$errors = '';
my $clients = start_pgbench('source', qw(-T3600 -c2 -R30));
cli_ok($m, 'finish --lift-fence', 0, qr/removed/, 'finish under pgbench');
$clients->kill_kill;
is($errors, '', 'no statement has failed');

# pg_cron's launcher outlives the fence, and its jobs do not get through.
SKIP:
{
	skip 'needs pg_cron on both servers', 5
	  if grep { !sql($_, "SELECT name FROM pg_available_extensions WHERE name = 'pg_cron'") }
	  $source,
	  $target;

	sql($_, 'DROP DATABASE shop') for $source, $target;
	sql($source, 'CREATE DATABASE shop OWNER app');
	for my $node ($source, $target)
	{
		my $libraries = $node == $target ? 'pg_cron,pg_syncpool' : 'pg_cron';

		$node->append_conf('postgresql.conf',
			"shared_preload_libraries = '$libraries'\ncron.database_name = shop");
		$node->restart;
	}
	admin($m, 'source', 'CREATE EXTENSION pg_cron; CREATE TABLE t (id int PRIMARY KEY)');
	my $launcher = "SELECT pid FROM pg_stat_activity WHERE backend_type ~ 'pg_cron launcher'";
	wait_sql($source, "SELECT EXISTS ($launcher)");
	my $before = sql($source, $launcher);

	cli_ok($m, 'migrate', 0, qr/verified/, 'pg_cron: migrate');
	cli_ok($m, 'switchover --reverse', 0, qr/writes now/, 'pg_cron: switchover');
	is(sql($source, $launcher), $before, 'its launcher is still there');

	cli_ok($m, 'rollback', 0, qr/writes now/, 'pg_cron: rollback');
	is(sql($source, $launcher), $before, 'it is there after the rollback too');
}

done_testing();
