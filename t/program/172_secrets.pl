# No command leaves a password in either server's log or pg_stat_statements, whatever is recorded.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Utils;
use SyncpoolTest;
use SyncpoolTest::Command;
use Test::More;

my $m = new_migration(version => undef, conf => <<~'CONF');
	shared_preload_libraries = 'pg_syncpool, pg_stat_statements, auto_explain'
	pg_stat_statements.track = all
	log_statement = all
	log_min_duration_statement = 0
	log_min_duration_sample = 0
	log_transaction_sample_rate = 1
	log_min_error_statement = debug5
	log_min_messages = info
	log_parameter_max_length_on_error = -1
	log_lock_waits = on
	auto_explain.log_min_duration = 0
	auto_explain.log_nested_statements = on
	CONF
my %passwords = (source => 'hush_source', target => 'hush_target');
my $user = 'boss';
my $demand = $m->{source}->pg_version >= 16 ? ' require_auth=scram-sha-256' : '';

# What the test itself sends is not recorded.
sub quietly
{
	my ($side, $sql, $db) = @_;
	local $ENV{PGOPTIONS} = join ' ',
	  map { "-c $_" }
	  qw(log_statement=none log_min_duration_statement=-1 log_min_duration_sample=-1
	  log_transaction_sample_rate=0 pg_stat_statements.track=none auto_explain.log_min_duration=-1
	  default_transaction_read_only=off);
	return $m->{$side}->safe_psql($db // 'postgres', $sql);
}

sub command_is
{
	my ($command, $status, $pattern) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	$m->{options} = [
		'--source='
		  . $m->{source}->connstr($m->{db})
		  . " user=$user password=$passwords{source}$demand",
		'--target=' . $m->{target}->connstr($m->{db}) . " user=boss password=$passwords{target}" ];
	my $output = cli_ok($m, $command, $status, $pattern // qr/./, "$user: $command");
	my @found = map {
		grep { /hush_|SCRAM-SHA-256\$\d/ } split /\n/, join "\n", $output,
		  slurp_file($m->{$_}->logfile),
		  quietly($_, 'SELECT query FROM pg_stat_statements')
	} qw(source target);
	is(substr("@found", 0, 600), '', 'has left no secret');
	return $output;
}

for my $side (qw(source target))
{
	my $hba = $m->{$side}->data_dir . '/pg_hba.conf';
	my $rules = slurp_file($hba);

	quietly($side, <<~"SQL");
		CREATE EXTENSION pg_stat_statements;
		CREATE ROLE boss LOGIN SUPERUSER PASSWORD '$passwords{$side}';
		SQL
	unlink $hba;
	append_to_file($hba, "local all boss,mover scram-sha-256\n$rules");
	$m->{$side}->reload;
}
quietly('source', <<~'SQL', 'shop');
	ALTER ROLE app PASSWORD 'hush_app';
	ALTER ROLE app SET app.api_key = 'hush_setting';
	CREATE FOREIGN DATA WRAPPER wrapper;
	CREATE SERVER elsewhere FOREIGN DATA WRAPPER wrapper;
	CREATE USER MAPPING FOR app SERVER elsewhere OPTIONS (password 'hush_mapping');
	CREATE TABLE t (id int PRIMARY KEY);
	SQL

command_is('check', 0);
command_is('migrate', 0);

# The apply worker has to log in again.
sub rotate
{
	my ($side, $password) = @_;

	quietly($side, <<~"SQL");
		ALTER ROLE boss PASSWORD '$password';
		SELECT pg_terminate_backend(pid) FROM pg_stat_replication;
		SQL
	$passwords{$side} = $password;
	return;
}

rotate('source', 'hush_rotated');
quietly('source', <<~'SQL', 'shop');
	INSERT INTO t VALUES (1);
	ALTER ROLE app PASSWORD 'hush_app_2';
	SQL
command_is('migrate', 0);
is(quietly('target', 'TABLE t', 'shop'), 1, 'the subscription has got the rotated password');
like(
	quietly('target', 'SELECT subconninfo FROM pg_subscription'),
	$demand ? qr/hush_rotated.*require_auth/ : qr/hush_rotated/,
	'and keeps its other options');

command_is('status', 0);
command_is('verify --accept=*:boss', 0);
rotate('source', 'hush_again');
command_is('switchover --reverse --accept=*:boss', 0);
rotate('target', 'hush_target_2');
quietly('target', "ALTER ROLE app PASSWORD 'hush_app_3'; INSERT INTO t VALUES (2)", 'shop');
command_is('rollback --reverse', 0);
is(quietly('source', 'SELECT count(*) FROM t', 'shop'), 2, 'so has that of the way back');
command_is('finish', 0);

SKIP:
{
	skip 'only a superuser can subscribe', 1 if $m->{source}->pg_version < 16;

	($user, $m->{db}, $passwords{source}) = qw(mover plain hush_mover);
	quietly('source', <<~'SQL');
		CREATE ROLE mover LOGIN REPLICATION CREATEROLE PASSWORD 'hush_mover'
			IN ROLE pg_create_subscription, pg_signal_backend;
		GRANT SET ON PARAMETER session_replication_role TO mover;
		CREATE DATABASE plain OWNER mover;
		SQL
	quietly('source', <<~'SQL', 'plain');
		SET ROLE mover;
		CREATE TABLE t (id int PRIMARY KEY);
		CREATE UNLOGGED TABLE u AS SELECT 1 AS id;
		CREATE MATERIALIZED VIEW v AS TABLE t;
		CREATE MATERIALIZED VIEW w AS TABLE t;
		SELECT lo_from_bytea(1, 'one');
		SQL
	command_is('migrate', 0);
	my ($grant) =
	  command_is('switchover --reverse --accept=*:boss', 2, qr/would record the password/) =~
	  /Run (GRANT .*?) there/;
	quietly('source', $grant);
	command_is('switchover --reverse --accept=*:boss', 0);

	quietly('target', <<~'SQL', 'plain');
		CREATE ROLE newcomer LOGIN PASSWORD 'hush_new';
		INSERT INTO t VALUES (1);
		REFRESH MATERIALIZED VIEW v;
		INSERT INTO t VALUES (2);
		INSERT INTO u VALUES (2);
		SELECT lo_put(1, 0, 'two');
		SQL
	my ($accept) = command_is('rollback --accept=role:mover',
		2, qr/does not give the rows that materialized view "public.v" has/) =~ /(--accept=\S+)\./;
	quietly('target', 'REFRESH MATERIALIZED VIEW w', 'plain');
	command_is("rollback $accept", 0);
	same_contents_ok($m, 'without a superuser');
	is(quietly('source', 'SELECT count(*) FROM w', 'plain'), 2,
		'the other view has been refreshed');
	is( quietly('source', "SELECT rolpassword FROM pg_authid WHERE rolname = 'newcomer'"),
		quietly('target', "SELECT rolpassword FROM pg_authid WHERE rolname = 'newcomer'"),
		'a new role has come back with its password');
}

done_testing();
