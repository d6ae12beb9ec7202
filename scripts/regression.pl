# Migrate PostgreSQL's regression database, there and back.  Whatever cannot be
# migrated must be named by "check".  "make test-regression" runs this.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Utils;
use SyncpoolTest;
use SyncpoolTest::Command;
use Test::More;

my ($pg_regress, $inputs, $libraries) = @ARGV;
my $m = new_migration(conf => 'log_statement = none');
my $source = $m->{source};

# Some of its tests fail where sources and server differ in the minor release.
$m->{db} = 'regression';
run_log(
	[   $pg_regress, "--inputdir=$inputs",
		"--dlpath=$libraries", "--schedule=$inputs/parallel_schedule",
		'--bindir=' . server_root(15) . '/bin', '--max-connections=4',
		'--host=' . $source->host, '--port=' . $source->port,
		'--outputdir=' . $source->basedir ]);
cmp_ok(admin($m, 'source', 'SELECT count(*) FROM pg_tables'), '>', 500, 'the database is built');

my ($status, $output) = cli($m, 'check');
if ($status != 0)
{
	diag grep { /error:/ } split /^/, $output;

	# The libraries were built for the source's version.
	my @functions = map { split /, / } $output =~ /cannot load the library of function (.*?): /g;
	my @tablespaces = $output =~ /tablespace "(.*)" is not available/g;
	my @tables = $output =~ /the target rejects TABLE(?: ATTACH)? (\S+ \S+): /g;
	admin($m, 'source', "DROP FUNCTION IF EXISTS $_ CASCADE") for @functions;
	admin($m, 'source', 'DROP TABLE IF EXISTS ' . tr/ /./r . ' CASCADE') for @tables;
	sql($m->{target}, "SET allow_in_place_tablespaces = on; CREATE TABLESPACE $_ LOCATION ''")
	  for @tablespaces;
	cli_ok($m, 'check', 0, qr/can be migrated/, 'check accepts it without what it has named');
}

cli_ok($m, 'migrate', 0, qr/copied and verified/, 'migrate');
cli_ok(
	$m, 'migrate --no-verify',
	0,
	qr/\A(?!.*creating the objects)/s,
	'again, with nothing to add');
cli_ok($m, 'switchover --reverse', 0, qr/writes now/, 'switchover');
same_contents_ok($m, 'switchover');

# The publication for the way back must leave every table open to changes.  The
# database's own publications do not, on either server.
my $changes = <<~'SQL';
	SET session_replication_role = replica;
	SELECT format('DELETE FROM ONLY %s WHERE ctid = (SELECT min(ctid) FROM ONLY %1$s)', oid::regclass)
	FROM pg_class WHERE relkind = 'r' AND oid >= 16384 AND oid NOT IN (SELECT prrelid
		FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid WHERE pubname !~ '^migrate') \gexec
	SQL
admin($m, 'target', $changes);
cli_ok($m, 'rollback', 0, qr/writes now/, 'rollback');
same_contents_ok($m, 'rollback');
cli_ok($m, 'finish --lift-fence', 0, qr/removed/, 'finish');
traces_ok($m, 'finish');
same_contents_ok($m, 'schema', '--schema-only') if major_version($m->{target}) == 15;

done_testing();
