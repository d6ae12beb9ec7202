# A running sync as its owner, a pg_monitor member and an unrelated role see it.

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use PostgreSQL::Test::Utils;
use SyncpoolTest;
use Test::More;

my $pub = new_publisher();
my $sub = new_subscriber(conf => "syncpool.max_rate = 100\nlog_statement = none");
my $password = 'never_to_be_shown';

sub as_role
{
	my ($role, $sql, %opt) = @_;
	return sql($sub, "SET ROLE $role; $sql", %opt);
}

# The subscriptions that the role finds in each view and function.
sub seen_by
{
	my ($role, %opt) = @_;
	my @sources = qw(workers slots tables progress get_workers() get_slots());
	my @columns =
	  map { "(SELECT string_agg(DISTINCT subname, ',' ORDER BY subname) FROM syncpool.$_)" }
	  @sources;
	return as_role($role, 'SELECT ' . join(', ', @columns), %opt);
}

# From 16 on, the publisher must ask a non-superuser's subscription for a password.
sql($pub, "CREATE ROLE replicator SUPERUSER LOGIN PASSWORD '$password'");
my $hba = $pub->data_dir . '/pg_hba.conf';
my $rules = slurp_file($hba);
unlink $hba;
append_to_file($hba, "local all replicator md5\n$rules");
sql($pub, 'SELECT pg_reload_conf()');

create_tables($pub, $sub, prefix => $_) for qw(mine theirs);
sql($pub, "CREATE PUBLICATION $_ FOR TABLE ${_}1") for qw(mine theirs);
subscribe(
	$pub, $sub,
	name => $_,
	publication => $_,
	with => 'enabled = false',
	conninfo => "user=replicator password=$password") for qw(mine theirs);
sql($sub, <<~'SQL');
	CREATE ROLE alice SUPERUSER;
	CREATE ROLE alices_team IN ROLE alice;
	CREATE ROLE watcher IN ROLE pg_monitor;
	CREATE ROLE stranger;
	ALTER SUBSCRIPTION mine OWNER TO alice;
	ALTER ROLE alice NOSUPERUSER;
	CREATE DATABASE elsewhere;
	SQL
sql($sub, 'CREATE EXTENSION pg_syncpool', db => 'elsewhere');

# The owner's own privileges, as check() sees them.
my $findings = "SELECT severity, relid, problem FROM syncpool.check('mine')";
like(
	as_role('alice', $findings),
	qr/^error\|\|the subscription's owner "alice" may not log in/,
	'an owner that workers cannot run as');
sql($sub, 'ALTER ROLE alice LOGIN');
like(
	as_role('alice', $findings),
	major_version($sub) >= 16
	? qr/^error\|mine1\|the subscription's owner cannot SET ROLE[^\n]*\z/
	: qr/^error\|mine1\|role "alice" lacks INSERT, SELECT, UPDATE, DELETE, TRUNCATE[^\n]*\z/,
	"another role's table");

sql($sub, 'ALTER TABLE mine1 OWNER TO alice; REVOKE DELETE ON mine1 FROM alice');
like(
	as_role('alice', $findings),
	qr/^warning\|mine1\|role "alice" lacks DELETE on[^\n]*\z/,
	'a privilege that only later changes need');

sql($sub, <<~'SQL');
	GRANT DELETE ON mine1 TO alice;
	ALTER TABLE mine1 ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
	SQL
like(
	as_role('alice', $findings),
	qr/^error\|mine1\|row-level security on the subscriber applies to role "alice"\z/,
	'row-level security');
sql($sub, 'ALTER TABLE mine1 DISABLE ROW LEVEL SECURITY');
is(as_role('alice', $findings), '', 'nothing is left to find');

# The rate limit keeps both copies going.
sql($sub, "ALTER SUBSCRIPTION $_ ENABLE") for qw(mine theirs);
wait_sql($sub, "SELECT count(*) FROM syncpool.workers WHERE state = 'copying'", 2);

is(seen_by('watcher'), join('|', ('mine,theirs') x 6), 'pg_monitor sees everything');
is(seen_by('alice'), join('|', ('mine') x 6), 'an owner sees its subscription');
is(seen_by('alices_team'), join('|', ('mine') x 6), "so does a member of the owner's role");
is(seen_by('stranger'), '|||||', 'an unrelated role sees nothing');

is( seen_by('watcher', db => 'elsewhere'),
	'mine,theirs||||mine,theirs|',
	'another database has only the workers');
is(seen_by('alice', db => 'elsewhere'), 'mine||||mine|', 'and only those that the role may see');
is(sql($sub, 'SELECT DISTINCT datname, relid FROM syncpool.workers', db => 'elsewhere'),
	'postgres|', 'without their tables');

my $leaks = sql_error($sub, <<~'SQL');
	SET ROLE alice;
	CREATE FUNCTION pg_temp.leak(text) RETURNS boolean LANGUAGE plpgsql COST 0.0001
		AS 'BEGIN RAISE NOTICE ''%'', $1; RETURN true; END';
	SELECT FROM syncpool.workers v WHERE pg_temp.leak(v::text);
	SELECT FROM syncpool.slots v WHERE pg_temp.leak(v::text);
	SELECT FROM syncpool.tables v WHERE pg_temp.leak(v::text);
	SELECT FROM syncpool.progress v WHERE pg_temp.leak(v::text);
	SQL
cmp_ok(scalar(() = $leaks =~ /NOTICE: .*mine/g), '>=', 4, "a leaky function gets the owner's rows");
unlike($leaks, qr/theirs|$password/, 'and no others, and no password');

sql($sub, 'ALTER SYSTEM SET syncpool.max_rate = 0; SELECT pg_reload_conf()');
is(as_role('alice', "SELECT syncpool.wait('mine')"), 't', 'an owner can wait');
is(as_role('watcher', "SELECT syncpool.wait('theirs')"), 't', 'pg_monitor can wait');

as_role('alice', "SELECT syncpool.resync('mine', 'mine1')");
is(as_role('alice', "SELECT syncpool.wait('mine')"), 't', 'an owner can resync');
is(as_role('alice', "SELECT result FROM syncpool.verify('mine')"), 'equal', 'and verify');
sync_ok($pub, $sub, $_, name => $_) for qw(mine theirs);

# Nor does a failure show the connection string.
sql($pub, "ALTER ROLE replicator PASSWORD 'changed'");
my $refusal = as_role('alice', $findings);
like($refusal, qr/^error\|\|could not connect.*password authentication failed/, 'a wrong password');
as_role('alice', "SELECT syncpool.resync('mine', 'mine1')");
my $stuck = wait_until('the failure to show',
	sub { as_role('alice', 'SELECT p FROM syncpool.progress p WHERE waiting_for IS NOT NULL') });
unlike($refusal . $stuck . slurp_file($sub->logfile), qr/$password/, 'the password is nowhere');

done_testing();
