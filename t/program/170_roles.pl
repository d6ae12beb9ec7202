# Roles, and the database's own properties, are brought up to date in both directions.
# pg_dumpall and pg_dump --create are the judges.

use strict;
use warnings FATAL => 'all';

use IPC::Run;
use SyncpoolTest;
use SyncpoolTest::Command;
use Test::More;

my $m = new_migration(version => undef);
my $since_16 = $m->{target}->pg_version >= 16;

# The lines about roles and the database, without the fence and the target's own roles.
sub globals_of
{
	my ($side) = @_;
	my $node = $m->{$side};
	my $dump;

	IPC::Run::run([ $node->installed_command('pg_dumpall'), '-g', '-d', $node->connstr ],
		'>', \$dump)
	  or die 'pg_dumpall failed';
	$dump .= join '', grep { /DATABASE/ } split /^/, dump_of($m, $side, '--create', '-s');
	return join '', sort grep { !/^(--|\\|$)|own_|read_only|^ALTER DATABASE \w+ CONNECTION/ }
	  split /^/, $dump;
}

sub same_globals_ok
{
	my ($test_name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	return is(globals_of('target'), globals_of('source'), $test_name);
}

admin($m, 'source', <<~'SQL');
	CREATE ROLE readers;
	CREATE ROLE writers IN ROLE readers;
	CREATE ROLE ann LOGIN PASSWORD 'first' CONNECTION LIMIT 3 VALID UNTIL '2040-01-01' IN ROLE writers;
	CREATE ROLE bob LOGIN CREATEDB NOINHERIT PASSWORD 'first';
	CREATE ROLE leaver LOGIN PASSWORD 'first' IN ROLE readers;
	CREATE ROLE "Odd ""name""; \ --" REPLICATION BYPASSRLS;
	CREATE ROLE adopted LOGIN;
	CREATE ROLE own_namesake LOGIN PASSWORD 'theirs';
	GRANT readers TO bob WITH ADMIN OPTION;
	GRANT readers TO app GRANTED BY bob;
	GRANT pg_monitor TO ann;
	COMMENT ON ROLE ann IS E'two\nlines \\ and a ''quote''';
	ALTER ROLE ann SET search_path = "$user", "a,b", public;
	ALTER ROLE bob SET work_mem = '7MB';
	ALTER ROLE bob IN DATABASE shop SET app.tenant = 'a=b';
	ALTER ROLE ALL SET lock_timeout = '9s';
	ALTER ROLE own_namesake SET work_mem = '5MB';
	ALTER DATABASE shop SET timezone = 'Asia/Tokyo';
	ALTER DATABASE shop CONNECTION LIMIT 40;
	COMMENT ON DATABASE shop IS 'the shop';
	REVOKE TEMP ON DATABASE shop FROM PUBLIC;
	GRANT CREATE ON DATABASE shop TO bob WITH GRANT OPTION;
	GRANT TEMP ON DATABASE shop TO leaver;
	GRANT SET ON PARAMETER log_statement TO ann, leaver;
	SET ROLE bob;
	GRANT CREATE ON DATABASE shop TO ann;
	SET ROLE app;
	CREATE TABLE t (id int PRIMARY KEY);
	SQL
sql($m->{target}, <<~'SQL');
	CREATE ROLE adopted LOGIN;
	CREATE ROLE own_namesake LOGIN PASSWORD 'ours';
	CREATE ROLE own_dba LOGIN CREATEDB;
	SQL
my $own = q{SELECT a, (SELECT setconfig FROM pg_db_role_setting WHERE setrole = a.oid)
	FROM pg_authid a WHERE rolname ~ '^own_' ORDER BY rolname};
my %own = map { $_ => sql($m->{$_}, $own) } qw(source target);

my $output = cli_ok($m, 'migrate', 0, qr/follows/, 'migrate');
unlike($output, qr/could not/, 'every change is made');
same_globals_ok('after migrate');

admin($m, 'source', <<~'SQL');
	ALTER ROLE ann PASSWORD 'second' CONNECTION LIMIT -1 VALID UNTIL 'infinity';
	ALTER ROLE bob NOCREATEDB PASSWORD NULL;
	ALTER ROLE adopted NOLOGIN PASSWORD 'new';
	REVOKE readers FROM app GRANTED BY bob;
	REVOKE ADMIN OPTION FOR readers FROM bob;
	REVOKE pg_monitor FROM ann;
	COMMENT ON ROLE ann IS NULL;
	ALTER ROLE bob RESET work_mem;
	ALTER ROLE ALL RESET lock_timeout;
	ALTER DATABASE shop RESET timezone;
	REVOKE CREATE ON DATABASE shop FROM bob CASCADE;
	REVOKE SET ON PARAMETER log_statement FROM ann;
	DROP OWNED BY leaver;
	DROP ROLE leaver;
	ALTER ROLE readers RENAME TO aside;
	ALTER ROLE writers RENAME TO readers;
	ALTER ROLE aside RENAME TO writers;
	ALTER ROLE app RENAME TO leaver;
	CREATE ROLE app LOGIN IN ROLE leaver;
	SQL
$output = cli_ok($m, 'migrate', 0, qr/follows/, 'migrate after drops, renames and revocations');
unlike($output, qr/could not/, 'every change is made');
same_globals_ok('after a second migrate');
is(admin($m, 'target', "SELECT tableowner FROM pg_tables WHERE tablename = 't'"),
	'leaver', 'a role that was renamed keeps its table');
ok(!takes_writes($m, 'target'), 'the fence stands');

admin($m, 'source', <<~'SQL' . ($since_16 ? 'GRANT readers TO bob WITH SET FALSE' : ''));
	ALTER ROLE ann PASSWORD 'third';
	ALTER ROLE writers RENAME TO authors;
	ALTER TABLE t OWNER TO authors;
	ALTER DATABASE shop OWNER TO ann;
	ALTER DATABASE shop CONNECTION LIMIT 50;
	SQL
admin($m, 'target', 'ALTER ROLE bob SUPERUSER; GRANT pg_read_all_data TO ann; DROP ROLE adopted');
cli_ok($m, 'switchover --reverse --accept=*:*own_*', 0, qr/takes the writes now/, 'switchover');
same_globals_ok('after the switchover, which also mends the target');
is(sql($m->{target}, "SELECT datconnlimit FROM pg_database WHERE datname = 'shop'"),
	50, 'the target opens with the current connection limit');

admin($m, 'target', <<~'SQL');
	ALTER ROLE ann PASSWORD 'fourth';
	DROP ROLE adopted;
	ALTER ROLE bob RENAME TO robert;
	CREATE ROLE newcomer LOGIN PASSWORD 'first' IN ROLE readers;
	REVOKE readers FROM ann;
	ALTER DATABASE shop SET work_mem = '3MB';
	SQL
cli_ok($m, 'rollback --accept=*:*own_*', 0, qr/takes the writes now/, 'rollback');
same_globals_ok('after the rollback');
is(sql($m->{$_}, $own), $own{$_}, "the own roles of the $_ are as they were") for qw(source target);

done_testing();
