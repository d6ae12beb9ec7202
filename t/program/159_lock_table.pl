# With --no-schema, a source can have more tables than it can lock at once.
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

my $m = new_migration(conf => "log_statement = none\nmax_locks_per_transaction = 128");
my $source = $m->{source};

$source->append_conf('postgresql.conf', <<~'CONF');
	max_locks_per_transaction = 25
	max_connections = 20
	max_wal_senders = 4
	max_worker_processes = 2
	CONF
$source->restart;
sql($m->{target}, 'CREATE ROLE app LOGIN; CREATE DATABASE shop OWNER app');
admin($m, $_, <<~'SQL') for qw(source target);
	SELECT format('CREATE TABLE t%s (n int)', generate_series(1, 2000)) \gexec
	SQL

my (undef, undef, $error) = $source->psql('shop',
	'BEGIN; LOCK ' . join(',', map { "t$_" } 1 .. 2000) . ' IN ACCESS SHARE MODE');
like($error, qr/out of shared memory/, 'the source cannot lock all tables');
$source->restart;

cli_ok($m, 'migrate --no-schema --no-verify', 0, qr/is copied/, 'migrate');
cli_ok($m, 'switchover --no-verify', 0, qr/writes now/, 'switchover');
cli_ok($m, 'finish --lift-fence', 0, qr/removed/, 'finish');
traces_ok($m, 'finish');

done_testing();
