# Passwords that our role may not read on the source are not lost in silence.

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use PostgreSQL::Test::Utils;
use SyncpoolTest;
use SyncpoolTest::Command;
use Test::More;

my $m = { %{ new_migration(version => undef) }, user => 'mover' };
plan skip_all => 'only from 16 on can an ordinary role subscribe'
  if major_version($m->{source}) < 16;

admin($m, 'source', <<~'SQL');
	CREATE ROLE mover LOGIN REPLICATION CREATEROLE IN ROLE app, pg_create_subscription;
	GRANT SET ON PARAMETER session_replication_role TO mover;
	CREATE ROLE reporter LOGIN;
	CREATE FOREIGN DATA WRAPPER wrapper;
	CREATE SERVER far FOREIGN DATA WRAPPER wrapper;
	CREATE USER MAPPING FOR app SERVER far OPTIONS (password 'hush');
	SQL
my $hba = $m->{target}->data_dir . '/pg_hba.conf';
my $rules = slurp_file($hba);
unlink $hba;
append_to_file($hba, "local all sender scram-sha-256\n$rules");
sql($m->{target}, "CREATE ROLE sender LOGIN REPLICATION PASSWORD 'secret'");
$m->{target}->reload;
$m->{options} = ['--target-from-source=user=sender password=secret'];
cli_ok($m, 'migrate', 0, qr/verified/, 'migrate');
cli_ok($m, 'migrate', 0, qr/verified/, 'and again');
cli_ok(
	$m, 'switchover', 2,
	qr/user mapping app on far.*cannot be read/,
	'a mapping without its options');
admin($m, 'target', "ALTER USER MAPPING FOR app SERVER far OPTIONS (password 'hush')");
cli_ok($m, 'switchover --reverse', 0, qr/writes now/, 'switchover');

sql($m->{target}, "SET ROLE mover; CREATE ROLE service LOGIN PASSWORD 'first'");
cli_ok($m, 'rollback --dry-run', 0, qr/would be accepted/, 'a dry run creates a new role');
sql($m->{target}, "ALTER ROLE service PASSWORD 'second'; ALTER ROLE reporter PASSWORD 'new'");
cli_ok($m, 'rollback', 2, qr/"reporter" may have another password/, 'one that we may not alter');
cli_ok($m, 'rollback --accept=password:reporter', 0, qr/writes now/, 'the remedy');

my $password = "SELECT rolpassword FROM pg_authid WHERE rolname = 'service'";
is(sql($m->{source}, $password), sql($m->{target}, $password),
	'the new role has its last password');

done_testing();
