# A source as a provider runs it: our role is no superuser, and has the name of the target's.

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use PostgreSQL::Test::Utils;
use SyncpoolTest;
use SyncpoolTest::Command;
use Test::More;

my $m = { %{ new_migration() }, user => 'master' };
my ($source, $target) = @$m{qw(source target)};

sql($source, 'CREATE ROLE master LOGIN REPLICATION IN ROLE app, pg_signal_backend');
sql($source, 'CREATE ROLE idle LOGIN');
sql($target, 'CREATE ROLE master LOGIN SUPERUSER');
admin($m, 'source', 'SET ROLE app; CREATE TABLE t AS SELECT 1 AS n');

my $hba = $target->data_dir . '/pg_hba.conf';
my $rules = slurp_file($hba);
unlink $hba;
append_to_file($hba, "local all app,idle scram-sha-256\n$rules");
$target->reload;

cli_ok($m, 'migrate', 0, qr/verified/, 'migrate');
cli_ok(
	$m, 'status', 0,
	qr/would be refused.*error: role master differs.*--accept=role:master/s,
	"status knows that the target's own role stays as it is");
sql($source, 'ALTER ROLE idle CREATEDB');
cli_ok($m, 'verify --accept=role:master', 1, qr/role idle differs.*--repair/s, 'but not another');
cli_ok($m, 'status', 0, qr/would be accepted/, 'which the move copies');

my $client = $source->background_psql(
	'shop',
	connstr => $source->connstr('shop') . ' user=app',
	extra_params => ['--username=app']);
cli_ok(
	$m, 'switchover', 2,
	qr/role "app" is in use, but has no password on the target/,
	'the application would be locked out');
sql($target, "ALTER ROLE app PASSWORD 'secret'");
cli_ok($m, 'switchover', 0, qr/writes now/, 'a role that is not in use needs no password');
$client->{run}->kill_kill;
is( $target->safe_psql(
		'shop', 'TABLE t', connstr => $target->connstr('shop') . ' user=app password=secret'),
	1,
	'the application gets in');

done_testing();
