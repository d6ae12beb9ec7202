# Run PostgreSQL's regression tests against the source during a migration, and report
# the share of their schema changes that are followed.  "make test-follow" runs this.

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../t/lib";
use PostgreSQL::Test::Utils;
use SyncpoolTest;
use SyncpoolTest::Command;
use Test::More;
use Time::HiRes ();

my ($pg_regress, $inputs, $libraries) = @ARGV;

# Runs the tests in a new database, and returns the errors in their output.  The path of their
# libraries leads each server to those that were built for its version.
sub regress
{
	my ($node, $prepare) = @_;

	sql($node, <<~'SQL');
		CREATE DATABASE regression TEMPLATE template0;
		ALTER DATABASE regression SET timezone_abbreviations = 'Default';
		SQL
	symlink $libraries, $node->data_dir . '/regress' or die $!;
	$prepare->();
	run_log(
		[   $pg_regress, '--use-existing',
			"--inputdir=$inputs", '--dlpath=/proc/self/cwd/regress',
			"--schedule=$inputs/parallel_schedule", '--bindir=' . server_root(15) . '/bin',
			'--max-connections=2', '--host=' . $node->host,
			'--port=' . $node->port, '--outputdir=' . $node->basedir ]);

	my %errors;
	for my $file (glob $node->basedir . '/results/*.out')
	{
		$errors{ ($file =~ s{.*/}{}r) . ": $_" }++ for slurp_file($file) =~ /^ERROR: +(.*)/gm;
	}
	return \%errors;
}

my $m = new_migration(conf => "log_statement = none\nmax_locks_per_transaction = 256");
my $target = $m->{target};
$m->{db} = 'regression';

# What a DBA would provide.
symlink "$libraries-target", $target->data_dir . '/regress' or die $!;
sql($target,
	"SET allow_in_place_tablespaces = on; CREATE TABLESPACE $_ LOCATION ''; GRANT ALL ON TABLESPACE $_ TO PUBLIC"
) for qw(regress_tblspace regress_tblspace_renamed);

my $alone = new_publisher(name => 'alone', version => 15, conf => 'max_prepared_transactions = 2');
my $expected = regress($alone, sub { });
$alone->stop;

my $errors = regress(
	$m->{source},
	sub {
		cli_ok($m, 'migrate', 0, qr/follows the source/, 'migrate');
		admin($m, 'target', <<~'SQL');
			CREATE TABLE syncpool_migration.seen (id bigint);
			CREATE FUNCTION syncpool_migration.see() RETURNS trigger LANGUAGE plpgsql
				AS 'BEGIN INSERT INTO syncpool_migration.seen VALUES (NEW.id); RETURN NEW; END';
			CREATE TRIGGER syncpool_see BEFORE INSERT ON syncpool_migration.changes
				FOR EACH ROW EXECUTE FUNCTION syncpool_migration.see();
			ALTER TABLE syncpool_migration.changes ENABLE REPLICA TRIGGER syncpool_see;
			SQL
	});
cmp_ok(scalar keys %$expected, '>', 1000, 'the tests have run');
diag "an error only during the migration: $_" for sort grep { !$expected->{$_} } keys %$errors;

# Do what a user would: skip each change that is rejected, and each transaction that then fails.
my $mark = admin($m, 'source', "SELECT pg_logical_emit_message(true, 'test', '')");
my $ask =
  sub { sql($target, "SET default_transaction_read_only = off; $_[0]", db => 'regression') };
my (%rejected, %lost);
my $read = 0;

until ($ask->("SELECT count(*) FROM pg_stat_subscription WHERE received_lsn >= '$mark'"))
{
	my $log = slurp_file($target->logfile, $read);
	my $rejection = $ask->(<<~'SQL');
		INSERT INTO syncpool_migration.skipped
		SELECT (r->'id')::bigint FROM syncpool_migration.rejection() r WHERE r IS NOT NULL
		ON CONFLICT DO NOTHING RETURNING concat_ws(E'\t', id, syncpool_migration.rejection()->>'error',
			regexp_replace(left(syncpool_migration.rejection()->>'statement', 200), '\s+', ' ', 'g'))
		SQL

	$read += length $log;
	if ($rejection ne '')
	{
		note "rejected: $rejection";
		$rejected{ (split /\t/, $rejection)[1] =~ s/"[^"]*"/"..."/gr }++;
	}
	elsif ($log =~
		/\[(\d+)\] ERROR:  (?!could not replay)(.*)\n(?:(?:.*\[\1\] |\t).*\n)*?(?:.*\[\1\] CONTEXT:  |\t)processing remote .*finished at (\S+)/
		&& !$lost{$3}++)
	{
		my ($error, $position) = ($2, $3);

		note "lost: $error";
		$ask->("ALTER SUBSCRIPTION migrate_regression SKIP (lsn = '$position')");
	}
	else { Time::HiRes::sleep(0.03) }
}

my $total = $ask->('SELECT count(*) FROM syncpool_migration.seen');
my $skipped = $ask->('SELECT count(*) FROM syncpool_migration.skipped');
diag "$rejected{$_} x $_" for sort { $rejected{$b} <=> $rejected{$a} || $a cmp $b } keys %rejected;
diag sprintf '%d of %d schema changes (%.1f%%) were followed; %d transactions were skipped',
  $total - $skipped, $total, 100 - 100 * $skipped / $total, scalar keys %lost;
cmp_ok($skipped / $total, '<', 0.05, 'nearly all changes are followed');
disconnect($target);

my ($status, $output) = cli($m, 'switchover');
if ($status == 0) { same_contents_ok($m, 'switchover') }
else { ok($status == 2 && $output =~ /error: /, 'the switchover refuses, and names what differs') }

done_testing();
