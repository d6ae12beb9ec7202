# While writes are stopped, carrying takes few round trips, and reads only what has changed.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Utils;
use SyncpoolTest;
use SyncpoolTest::Command;
use Test::More;

my $m = new_migration(version => undef, conf => 'log_statement = all');

admin($m, 'source', <<~'SQL');
	SET ROLE app;
	SELECT format('CREATE UNLOGGED TABLE t%s AS SELECT 0 AS n', i) FROM generate_series(1, 60) i \gexec
	SELECT string_agg(format('CREATE SEQUENCE s%s', i), ';') FROM generate_series(1, 600) i \gexec
	SELECT count(lo_from_bytea(i, 'old')) FROM generate_series(1, 500) i;
	SQL
cli_ok($m, 'migrate', 0, qr/follows/, 'migrate');

# Its copy takes a second, and it keeps changing.
admin($m, $_, <<~'SQL') for qw(target source);
	CREATE FUNCTION slowly(int) RETURNS bool IMMUTABLE LANGUAGE sql
	RETURN pg_sleep((current_setting('session_replication_role') = 'replica')::int) IS NOT NULL;
	CREATE UNLOGGED TABLE slow (n int);
	CREATE INDEX ON slow (slowly(n));
	SQL
my $writer = $m->{source}->background_psql('shop');
$writer->query_safe('INSERT INTO slow VALUES (0)');
$writer->query_until(qr/1/, "UPDATE slow SET n = 1 RETURNING n \\watch 0.1\n");
my ($seconds) =
  cli_ok($m, 'switchover --dry-run', 0, qr/would stop/, 'a dry run') =~ /about ([\d.]+) s/;
cmp_ok($seconds, '>=', 1, 'counts on copying a busy table again');
like(
	cli_ok($m, 'switchover --timeout=900ms', 2, qr/longer than --timeout/, 'too long a copy'),
	qr/\A(?!.*stopping writes)/s,
	'stops no writes');
$writer->{run}->kill_kill;
admin($m, $_, 'DROP TABLE slow') for qw(target source);

# Returns what both servers were sent from the beginning of the last pass to the commit point.
sub last_pass
{
	my ($command, $side, $sql) = @_;
	my $process = suspend_cli($m, 'prepared', split / /, $command);

	admin($m, $side, $sql);
	my %start = map { $_ => -s $m->{$_}->logfile } qw(source target);
	$process->{harness}->signal('CONT');
	is((finish_cli($process))[0], 0, $command);

	# The old server is next asked for the way back, and the new one for the commit point.
	my $pass =
	  qr/syncpool_migration\.quiet(.*?)(?:ALTER SUBSCRIPTION|SELECT true FROM pg_subscription WHERE)/s;
	my $log = join '', map { slurp_file($m->{$_}->logfile, $start{$_}) =~ $pass }
	  keys %start;
	same_contents_ok($m, $command);
	return $log;
}

my $log = last_pass('switchover --reverse', 'source', <<~'SQL');
	SELECT format('UPDATE t%s SET n = 1', i) FROM generate_series(2, 60) i \gexec
	SELECT count(nextval(('s' || i)::regclass)) FROM generate_series(1, 600) i;
	SELECT count(lo_put(i, 0, 'new')) FROM generate_series(2, 500) i;
	SQL
my $messages = () = $log =~ /LOG: +(?:00000: )?statement: /g;
ok($messages > 10 && $messages < 120, 'all that has changed takes few messages') or diag $messages;
is_deeply(
	[ map { scalar $log =~ /FROM ONLY "public"\."t$_"/ } 1, 2 ],
	[ '', 1 ],
	'the idle table is not read');
ok($log =~ /'\{2,3,4,/ && $log !~ /'\{1,2,3,/, 'nor is the large object that is unchanged');

$log = last_pass('rollback', 'target', "SELECT nextval('s1')");
unlike(
	$log,
	qr/FROM ONLY "public"|FROM pg_largeobject\n/,
	'if nothing has changed, nothing is read');

done_testing();
