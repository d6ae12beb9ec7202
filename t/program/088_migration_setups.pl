# A source that gives us no superuser, passwords, extensions' tables, --all-databases,
# --no-schema and another encoding.
#
# Needs servers: 15

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use PostgreSQL::Test::Utils;
use SyncpoolTest;
use SyncpoolTest::Command;
use Test::More;

my $m = new_migration();
my ($source, $target) = @$m{qw(source target)};
my $password = q{it's a s3cret\\};

create_ledger($m);
admin($m, 'source', <<~"SQL");
	CREATE ROLE mover LOGIN PASSWORD \$\$$password\$\$;
	CREATE ROLE reporter LOGIN;
	ALTER TABLE journal ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
	CREATE POLICY everything ON journal USING (true);
	SET ROLE app;
	SELECT enter('first');
	SQL
my $hba = $source->data_dir . '/pg_hba.conf';
my $rules = slurp_file($hba);
unlink $hba;
append_to_file($hba, "local all mover scram-sha-256\n$rules");
$source->reload;

$m->{user} = 'mover';
cli_ok($m, 'check', 1, qr/could not connect to the source.*password/, 'without the password');

my $passfile = $source->basedir . '/pgpass';
append_to_file($passfile, '*:*:*:mover:' . ($password =~ s/\\/\\\\/gr) . "\n");
chmod 0600, $passfile;
local $ENV{PGPASSFILE} = $passfile;
my $log_start = log_position($target);

# Run the statements that the program asks for, and nothing else.
sub follow_advice
{
	my ($output) = @_;
	my @statements = $output =~ /((?:GRANT [A-Za-z_ ]+ TO|ALTER ROLE) mover(?: [A-Z]+)?)/g;

	admin($m, 'source', join(';', grep { !/pg_read_all_data/ } @statements));
	return;
}

my $output = cli_ok($m, 'migrate', 2, qr/Nothing was changed/, 'a role without privileges');
like($output, qr/\Q$_\E/, "is told: $_")
  for 'ALTER ROLE mover REPLICATION', 'GRANT CREATE ON DATABASE shop TO mover',
  'GRANT app TO mover', 'ALTER ROLE mover BYPASSRLS';
follow_advice($output);

my $client = start_client($m, 'source');
$output = cli_ok($m, 'migrate', 0, qr/copied and verified/, 'with those grants it migrates');
like($output, qr/role "app" is created without a password/, 'and says what it could not read');
unlike($output . slurp_file($target->logfile, $log_start),
	qr/s3cret/, "neither the output nor the target's log has the password");

my $reporter = $source->background_psql(
	'shop',
	connstr => $source->connstr('shop') . ' user=reporter',
	extra_params => ['--username=reporter']);
follow_advice(
	cli_ok($m, 'switchover', 2, qr/GRANT pg_signal_backend TO mover/, "another role's session"));
cli_ok($m, 'switchover --reverse', 2, qr/--reverse needs/, 'the way back needs more');

SKIP:
{
	skip 'needs stop points', 2 unless has_stop_points($target);

	# The fence keeps out this role's ordinary connections too.
	my $process =
	  suspend_cli($m, 'drained', 'switchover', '--source-from-target=password=s3cret_in_argument');
	unlike(`ps -eo args`, qr/s3cret_in_argument/, 'the process list has no password');
	$process->{harness}->signal('KILL');
	finish_cli($process);
	ok(!takes_writes($m, 'source'), 'killed with the source closed');
}
cli_ok($m, 'switchover', 0, qr/writes now/, 'switchover without a superuser');
$reporter->{run}->kill_kill;
stop_client($client);
nothing_lost_ok($m, 'target', [$client], 'no superuser');
same_contents_ok($m, 'no superuser');
cli_ok($m, 'finish --lift-fence', 0, qr/removed/, 'finish');
traces_ok($m, 'no superuser');
delete $m->{user};
sql($source, 'ALTER ROLE mover PASSWORD NULL');

# An extension of our own, made in the catalog, since we may install no files.  The
# target gets the rows that its script would bring.
my $extension = <<~'SQL';
	BEGIN;
	CREATE EXTENSION citext;
	CREATE TABLE units (name text PRIMARY KEY, built_in bool);
	CREATE TABLE constants (name text PRIMARY KEY);
	INSERT INTO units VALUES ('metre', true);
	INSERT INTO constants VALUES ('pi');
	ALTER EXTENSION citext ADD TABLE units;
	ALTER EXTENSION citext ADD TABLE constants;
	UPDATE pg_extension SET extconfig = ARRAY['units'::regclass::oid],
		extcondition = '{WHERE NOT built_in}' WHERE extname = 'citext';
	COMMIT;
	SQL
my $odd = { %$m, db => 'Shop 2' };
my $latin = { %$m, db => 'latin' };
sql($_, 'DROP DATABASE shop; CREATE DATABASE "Shop 2"') for $source, $target;
sql($source, "CREATE DATABASE latin TEMPLATE template0 ENCODING 'LATIN1'");
admin($odd, $_, $extension) for qw(source target);
admin($odd, 'source', "INSERT INTO units VALUES ('furlong', false)");
admin($latin, 'source', <<~'SQL');
	CREATE TABLE U&"caf\00e9" AS SELECT U&'cr\00e8me' AS name;
	CREATE UNLOGGED TABLE U&"th\00e9" AS SELECT U&'gla\00e7\00e9' AS name;
	SQL

my $server = { %$m, db => 'postgres' };
cli_ok($server, 'migrate --all-databases', 0, qr/(?:copied and verified.*){3}/s, 'all databases');
cli_ok($server, 'switchover --all-databases', 0, qr/(?:writes now.*){3}/s, 'are switched');
is(admin($odd, 'target', 'SELECT name FROM units ORDER BY 1; TABLE constants'),
	"furlong\nmetre\npi", "the extension's tables have their own rows and the user's, once");
same_contents_ok($latin, 'LATIN1');
cli_ok(
	$server, 'finish --all-databases' . ' --lift-fence',
	0, qr/(?:is removed.*){3}/s,
	'and finished');

# A schema of the user's own making, in UTF-8; given up before the switchover.
sql($target, 'DROP DATABASE latin; CREATE DATABASE latin');
admin($latin, 'target', <<~'SQL');
	CREATE TABLE U&"caf\00e9" (added int, name text);
	CREATE UNLOGGED TABLE U&"th\00e9" (name text);
	SQL
cli_ok($latin, 'migrate --no-schema --no-verify --name=own', 0, qr/is copied,/, '--no-schema');
is(admin($latin, 'target', q{SELECT name = U&'cr\00e8me' FROM U&"caf\00e9"}), 't', 'is converted');
cli_ok($latin, 'finish --name=own --lift-fence', 0, qr/current data is on the source/, 'giving up');
traces_ok($latin, 'giving up');

done_testing();
