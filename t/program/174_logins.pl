# What would keep the application from logging in as before is refused first, with a remedy that
# works.  Several databases share their roles, of which there may be very many.
#
# Needs servers: 15

use strict;
use warnings FATAL => 'all';

use File::Copy;
use PostgreSQL::Test::Utils;
use SyncpoolTest;
use SyncpoolTest::Command;
use Test::More;

my $m = new_migration(conf => "max_locks_per_transaction = 40\nmax_connections = 20");
my ($source, $target) = @$m{qw(source target)};

# Tests the refusal, and runs on the source the command of its hint.
sub refused_ok
{
	my ($sql, $problem, $remedy, $test_name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	admin($m, 'source', $sql);
	my ($command) = cli_ok($m, 'migrate', 2, $problem, $test_name) =~ $remedy;
	admin($m, 'source', $command // die "no remedy for $test_name");
	return;
}

my $reset = qr/run (ALTER ROLE .* RESET \S+) on the source/;
my $directory = $source->basedir . '/space';
mkdir $directory;
admin($m, 'source', "CREATE TABLESPACE space LOCATION '$directory'");

# The source need not have the library either, until that role logs in.
refused_ok(
	"ALTER ROLE app SET $_ = 'absent'",
	qr/cannot take setting "$_" of role "app"/,
	$reset, $_) for qw(session_preload_libraries local_preload_libraries);
refused_ok(
	"ALTER ROLE app IN DATABASE shop SET $_ = space",
	qr/$_ of role "app" names "space"/,
	$reset, $_) for qw(default_tablespace temp_tablespaces);

# It would lock the target's superuser out.
copy(sql($source, "SELECT setting FROM pg_config WHERE name = 'PKGLIBDIR'") . '/auto_explain.so',
	$source->basedir . '/only_here.so')
  or die "copy: $!";
$source->append_conf('postgresql.conf',
	"dynamic_library_path = '\$libdir:" . $source->basedir . "'");
$source->restart;
refused_ok(
	'ALTER ROLE CURRENT_USER SET session_preload_libraries = only_here',
	qr/cannot take setting .* "only_here"/,
	$reset, 'a library of the superuser');

$m->{options} = ['--exclude-role=provider'];
refused_ok(
	'CREATE ROLE provider ROLE app; ALTER ROLE app SET role = provider',
	qr/role of role "app" names "provider"/,
	$reset, 'a role that is left out');
admin($m, 'source', 'DROP ROLE provider');
delete $m->{options};

sql($target, 'CREATE ROLE admin SUPERUSER');
refused_ok(
	'CREATE ROLE admin ROLE app',
	qr/role "admin" exists on the target with SUPERUSER.* "app" is its member/,
	qr/run (ALTER ROLE .*) on either/,
	'a group whose namesake is a superuser');

my $hba = $target->data_dir . '/pg_hba.conf';
my $rules = slurp_file($hba);
unlink $hba;
append_to_file($hba, "local all app scram-sha-256\n$rules");
$target->reload;
admin($m, 'source', "SET password_encryption = md5; ALTER ROLE app PASSWORD 'old'");
my ($set) = cli_ok($m, 'migrate', 2, qr/role "app" has an MD5 password/, 'MD5 and SCRAM') =~
  /Run (SET .*?) in psql/;
admin($m, 'source', "$set; ALTER ROLE app PASSWORD 'old'");
is(sql($target, "SELECT count(*) FROM pg_roles WHERE rolname = 'app'"), 0, 'nothing was changed');

# More roles than the lock table has room for.
admin($m, 'source', <<~'SQL');
	CREATE ROLE manager CREATEROLE;
	CREATE DATABASE second;
	SET log_statement = none;
	DO $$ BEGIN FOR i IN 1..4000 LOOP
		EXECUTE format('CREATE ROLE r%s LOGIN IN ROLE manager; COMMENT ON ROLE r%1$s IS ''%1$s''', i);
		IF i % 200 = 0 THEN COMMIT; END IF;
	END LOOP; END $$;
	SQL
$m = { %$m, db => 'postgres', options => [ '--all-databases', '--exclude-database=postgres' ] };
my $output = cli_ok($m, 'migrate', 0, qr/(follows.*){2}/s, 'with the remedies it migrates');
unlike($output, qr/could not/, 'every role');
my ($grant) = $output =~ /"manager" has CREATEROLE.*\n.* run (GRANT .*) there/;
is(defined $grant, $target->pg_version >= 16, 'CREATEROLE gets a warning where it means less');

admin($m, 'source', <<~'SQL');
	DROP ROLE r1;
	ALTER ROLE r2 RENAME TO r1;
	ALTER ROLE r3 NOLOGIN;
	ALTER ROLE r4 SET session_preload_libraries = absent;
	SQL
cli_ok(
	$m, 'switchover', 2,
	qr/could not copy setting "session_preload_libraries" of role "r4"/,
	'a library that is named later is not copied');
admin($m, 'source', 'ALTER ROLE r4 RESET ALL');
cli_ok($m, 'switchover', 0, qr/takes the writes now/, 'switchover of both databases');
my $roles =
  q{SELECT count(*), md5(string_agg(concat(rolname, rolcanlogin, shobj_description(oid, 'pg_authid'),
	pg_has_role(oid, 'manager', 'MEMBER')), '' ORDER BY rolname)) FROM pg_roles WHERE rolname ~ '^r\d'};
is(sql($target, $roles), sql($source, $roles), 'the roles are equal');

is( $target->safe_psql(
		'shop',
		"SELECT rolsuper FROM pg_roles WHERE pg_has_role(oid, 'MEMBER')",
		connstr => $target->connstr('shop') . ' user=app password=old'),
	"f\nf\nf",
	'the application logs in, and has gained nothing');
sql($target, $grant =~ s/\.\.\./app/r) if $grant;
is($target->psql('shop', 'SET ROLE manager; ALTER ROLE app CONNECTION LIMIT 5'),
	0, 'the manager manages');

done_testing();
