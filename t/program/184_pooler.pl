# The program behind PgBouncer, and the manual's recipe for a switchover without errors.
#
# Needs servers: 15
# Needs PgBouncer

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use IPC::Run;
use PostgreSQL::Test::Utils;
use SyncpoolTest;
use SyncpoolTest::Bouncer;
use SyncpoolTest::Command;
use Test::More;

plan skip_all => 'SYNCPOOL_PGBOUNCER does not name a PgBouncer of 1.23 or later'
  unless $ENV{SYNCPOOL_PGBOUNCER};

my $m = new_migration();
my $source = $m->{source};

create_ledger($m);

# The application shares its role, and so its backends, with the program.
my ($through) =
  start_bouncer($source, 'shop', sql($source, 'SELECT current_user'), 'pool_mode = transaction');
my $pooled = { %$m, options => ["--source=$through dbname=shop"] };
my $changed =
	"SELECT name FROM pg_settings WHERE source = 'session' AND name <> 'application_name';"
  . "SELECT pid FROM pg_locks WHERE locktype = 'advisory';\n";

for my $command (qw(check migrate status verify))
{
	is((cli($pooled, $command))[0], 0, "$command through a pooler");
	is($source->safe_psql('shop', $changed x 10, connstr => "$through dbname=shop"),
		'', 'leaves no setting or lock on its backends');
}
cli_ok($pooled, 'finish --lift-fence', 0, qr/removed/, 'finish');
stop_bouncer();
sql($m->{target}, 'DROP DATABASE shop');
cli_ok($m, 'migrate', 0, qr/verified/, 'migrate');

($through, local $ENV{ROUTE}) = start_bouncer($source, 'shop', 'app', 'pool_mode = transaction');
local $ENV{BOUNCER} = "$through dbname=pgbouncer";
local $ENV{OLD} = $source->connstr('shop');
local $ENV{NEW} = $m->{target}->connstr('shop');
my ($recipe) =
  slurp_file("$FindBin::RealBin/../../docs/switchover.md") =~ /```sh\n([^`]*PAUSE[^`]*)\n```/;

# One session, which ends at its first error.
my $client = { map { $_ => $source->basedir . "/client.$_" } qw(acknowledged stop) };
append_to_file($client->{acknowledged}, '');
$client->{harness} = IPC::Run::start(
	[ 'sh', '-c', <<~'SHELL', 'sh', $client->{stop}, "$through dbname=shop" ],
		n=0
		while [ ! -e "$1" ]; do n=$((n + 1)); echo "SELECT enter('t$n');"; sleep 0.02; done |
			psql -XAtq --set=ON_ERROR_STOP=1 "$2"
		SHELL
	'<', \undef, '>>', $client->{acknowledged});

sub recipe_ok
{
	my ($command, $status, $name) = @_;
	my $output;

	wait_acknowledged($client);
	IPC::Run::run([ 'sh', '-c', $command ], '>&', \$output);
	is($? >> 8, $status, $name) or diag $output;
	return wait_acknowledged($client);
}

recipe_ok($recipe =~ s/"PAUSE shop"/"PAUSE shop"; false/r, 2, 'a hook that fails');
ok(takes_writes($m, 'source'), 'switches nothing');
recipe_ok($recipe, 0, 'switchover');
recipe_ok($recipe =~ s/switchover/rollback/r, 0, 'rollback');
stop_client($client);
is($client->{harness}->full_result(0) || 0, 0, 'the client has seen no error');
nothing_lost_ok($m, 'source', [$client], 'behind PgBouncer');

local $ENV{PGPASSWORD} = 'secret';
my (undef, $output) = cli($m, 'switchover', '--after-switch=env');
like($output, qr/^SYNCPOOL_$_$/m, "a hook gets $_")
  for 'COMMAND=switchover', 'DATABASES=shop', 'SOURCE_PORT=' . $source->port,
  'TARGET_PORT=' . $m->{target}->port;
unlike($output, qr/secret/, 'and no password');

done_testing();
