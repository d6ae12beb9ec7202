# A move of more tables than either server can lock at once.
#
# Slow

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use PostgreSQL::Test::Utils;
use SyncpoolTest;
use SyncpoolTest::Command;
use Test::More;

my $m = new_migration(conf => <<~'CONF');
	log_statement = none
	max_locks_per_transaction = 25
	max_connections = 20
	max_wal_senders = 4
	max_worker_processes = 6
	CONF
my ($source, $target) = @$m{qw(source target)};

admin($m, 'source', <<~'SQL');
	SELECT format('CREATE TABLE t%s (n int)', generate_series(1, 2400)) \gexec
	SQL
my (undef, undef, $error) = $source->psql('shop',
	'BEGIN; LOCK ' . join(',', map { "t$_" } 1 .. 2400) . ' IN ACCESS SHARE MODE');
like($error, qr/out of shared memory/, 'the source cannot lock all tables');
$source->restart;

SKIP:
{
	skip 'needs stop points', 1 unless has_stop_points($target);

	# This comes after pg_dump has read the table, and would have waited for its lock.
	my $process = suspend_cli($m, 'dumped', qw(migrate --no-verify --no-follow-schema));
	admin($m, 'source', 'ALTER TABLE t1 ADD late int');
	$process->{harness}->signal('CONT');
	finish_cli($process);
	is(admin($m, 'target', 'SELECT count(late) FROM t1'), 0,
		'a dump that is overtaken is not used');
}
cli_ok($m, 'migrate --no-verify --no-follow-schema', 0, qr/is copied/, 'migrate');

admin($m, 'source', 'CREATE TABLE added (n int)');
cli_ok(
	$m, 'migrate', 2,
	qr/target cannot lock 2401 tables .*max_locks_per_transaction is 25/,
	'a refresh is refused first');
admin($m, 'source', 'DROP TABLE added; INSERT INTO t2400 VALUES (1)');

my $elsewhere = '--target-from-source=port=' . $source->port;
cli_ok(
	$m, "switchover --reverse --no-verify $elsewhere",
	1,
	qr/reached another database/,
	'the way back must lead to the target');
cli_ok($m, 'switchover --reverse --no-verify', 0, qr/writes now/, 'switchover');
admin($m, 'target', 'INSERT INTO t2400 VALUES (2)');
cli_ok($m, 'rollback', 0, qr/writes now/, 'rollback');
is(admin($m, 'source', 'SELECT sum(n) FROM t2400'), 3, 'the rows have gone there and back');
cli_ok($m, 'finish --lift-fence', 0, qr/removed/, 'finish');
traces_ok($m, 'finish');

done_testing();
