# Whatever has come to differ since migrate, the move ends equal or is refused by name,
# with a remedy that works.  Schema changes are not followed here.
#
# Needs servers: 15
# Slow

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use JSON::PP;
use SyncpoolTest;
use SyncpoolTest::Command;
use Test::More;

my $m = new_migration();

admin($m, 'source', <<~'SQL');
	CREATE ROLE clerk;
	SET ROLE app;
	CREATE TABLE tokens AS SELECT generate_series(1, 3) AS id;
	CREATE TABLE cents (id int PRIMARY KEY, amount numeric);
	CREATE TABLE widened (id int PRIMARY KEY, amount numeric(8,2));
	CREATE TABLE renamed (id int PRIMARY KEY, old text);
	CREATE TABLE day AS SELECT 'day' AS name;
	CREATE TABLE night AS SELECT 'night' AS name;
	CREATE TABLE visited (id int PRIMARY KEY);
	INSERT INTO cents VALUES (1, 10);
	INSERT INTO renamed VALUES (1, 'kept');

	CREATE TABLE log (id int PRIMARY KEY) PARTITION BY RANGE (id);
	CREATE TABLE log_0 PARTITION OF log FOR VALUES FROM (0) TO (10);
	CREATE TABLE log_1 PARTITION OF log FOR VALUES FROM (10) TO (20);
	CREATE TABLE log_2 PARTITION OF log FOR VALUES FROM (20) TO (30);
	INSERT INTO log SELECT generate_series(0, 29);

	CREATE TABLE audited (id int PRIMARY KEY, n int);
	CREATE TABLE audit (id int);
	CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS
		$$BEGIN INSERT INTO public.audit VALUES (NEW.id); NEW.n = NEW.n + 1; RETURN NEW; END$$;
	CREATE TRIGGER note BEFORE INSERT ON audited FOR EACH ROW EXECUTE FUNCTION note();

	CREATE DOMAIN small AS int;
	CREATE TABLE old_rows (id int PRIMARY KEY, n small, note text);
	INSERT INTO old_rows VALUES (1, 1000);
	ALTER DOMAIN small ADD CHECK (VALUE < 10) NOT VALID;

	CREATE FUNCTION price() RETURNS int LANGUAGE sql AS 'SELECT 1';
	CREATE UNLOGGED TABLE loose (id int PRIMARY KEY);
	GRANT SELECT ON cents TO clerk;
	ALTER TABLE audited ENABLE ALWAYS TRIGGER note;
	SQL
cli_ok($m, 'migrate --no-follow-schema', 0, qr/verified/, 'migrate');

my ($from, $to, $move) = qw(source target switchover);

sub on
{
	my ($side, $sql) = @_;

	admin($m, $side, "SET ROLE app; $sql");
	return;
}

sub on_both
{
	my ($sql) = @_;

	on($_, $sql) for $to, $from;
	return;
}

sub refused_ok
{
	my ($options, $name, @patterns) = @_;
	my $output = cli_ok($m, "$move $options", 2, qr/still takes the writes/, "$name: refused");

	like($output, $_, "$name: $_") for @patterns;
	ok(takes_writes($m, $from) && !takes_writes($m, $to), "$name: the application stays");
	return $output;
}

sub schema_of
{
	my ($side) = @_;
	return dump_of($m, $side, qw(--schema-only --no-publications --no-subscriptions));
}

sub moved_ok
{
	my ($options, $name) = @_;

	my $schema = schema_of($from);

	cli_ok($m, "$move --reverse $options", 0, qr/takes the writes now/, "$name: $move");
	same_contents_ok($m, "$name, rows");
	same_text_ok(schema_of($to), $schema, "$name: the schema is what the application had");
	($from, $to, $move) = ($to, $from, $move eq 'rollback' ? 'switchover' : 'rollback');
	return;
}

sub status
{
	return decode_json((cli($m, 'status', '--json'))[1]);
}

# Neither of these may stop replication, or take effect twice.
my $parked =
  "INSERT INTO audited SELECT count(*), 0 FROM audited; UPDATE old_rows SET note = now()";
on($from, $parked);
cli_ok($m, 'verify', 0, qr/has the same/, 'an always trigger and a NOT VALID domain');

# Definitions and access
my $changes = <<~'SQL';
	REVOKE SELECT ON cents FROM clerk;
	CREATE OR REPLACE FUNCTION price() RETURNS int LANGUAGE sql AS 'SELECT 2';
	ALTER TABLE visited ENABLE ROW LEVEL SECURITY;
	ALTER TABLE log DETACH PARTITION log_1;
	DROP TABLE log_0;
	SQL
on($from, $changes);
refused_ok(
	'--no-verify', 'definitions',
	qr/privileges.*public\.cents/, qr/function public\.price/,
	qr/table public\.visited/, qr/public\.log_0/,
	qr/public\.log_1/);
ok(!status()->{ready}, 'status says so too');
cli_ok($m, 'verify', 1, qr/public\.price/, 'and so does verify');
on($to, $changes);

on($from, 'ALTER TABLE loose SET LOGGED');
refused_ok('', 'a table that was made logged', qr/public\.loose/);
on($from, 'ALTER TABLE loose SET UNLOGGED');

# Rows, with the same definitions on both servers
on_both(<<~'SQL');
	ALTER TABLE tokens ADD token uuid DEFAULT gen_random_uuid();
	SQL
on($to, 'ALTER TABLE cents ALTER amount TYPE int; ALTER TABLE renamed ADD new text');
on($from, <<~'SQL');
	ALTER TABLE cents ALTER amount TYPE int USING amount * 100;
	ALTER TABLE renamed RENAME old TO new;
	ALTER TABLE widened ALTER amount TYPE numeric(12,6);
	INSERT INTO widened VALUES (1, 0.004321);
	SQL
wait_sql($m->{$to}, 'SELECT count(*) FROM widened', 1, db => 'shop');
on($to, 'ALTER TABLE renamed DROP old; ALTER TABLE widened ALTER amount TYPE numeric(12,6)');

my $swap = 'ALTER TABLE day RENAME TO dusk; ALTER TABLE night RENAME TO day;'
  . 'ALTER TABLE dusk RENAME TO night';
on($from, "$swap; INSERT INTO day VALUES ('between'); $swap");
on($to, 'INSERT INTO visited VALUES (1)');
is_deeply([ grep { /visited/ } @{ status()->{written_after_fence} } ],
	['public.visited'], 'status names a stray write');

my @wrong = map { qr/table public\.$_ differs/ } qw(tokens cents renamed widened day visited);
refused_ok(
	'--verify=changed',
	'after stray writes',
	qr/comparing the contents of 12 tables/, @wrong);
refused_ok('--dry-run', 'all tables', @wrong);
refused_ok('--verify=none', 'no comparison', qr/"public\.visited" has been written to/);
cli_ok($m, 'verify --repair', 0, qr/repairing table/, 'the remedy');
cli_ok($m, 'switchover --dry-run --reverse', 0, qr/would stop for about/, 'a dry run');
ok(takes_writes($m, 'source') && !takes_writes($m, 'target'), 'which moves nothing');

SKIP:
{
	skip 'needs stop points', 2 unless has_stop_points($m->{target});

	for my $late (
		[ 'INSERT INTO visited VALUES (2)', qr/"public\.visited" has been written to/ ],
		[ 'GRANT SELECT ON visited TO PUBLIC', qr/has changed since the comparison/ ])
	{
		my $process = suspend_cli($m, 'carried', 'switchover');

		on($to, $late->[0]);
		$process->{harness}->signal('CONT');
		my ($status, $output) = finish_cli($process);
		like("$status $output", qr/\A2 .*$late->[1]/s, "after the proof: $late->[0]");
		cli($m, 'verify', '--repair');
	}
	on($from, 'GRANT SELECT ON visited TO PUBLIC');
}
moved_ok('--verify=changed', 'forward');

# The way back
on($from, $parked);
$changes = <<~'SQL';
	CREATE INDEX newer ON cents (amount);
	CREATE FUNCTION newest() RETURNS int LANGUAGE sql AS 'SELECT 3';
	GRANT SELECT ON tokens TO clerk;
	ALTER TABLE widened ALTER amount TYPE numeric(14,8);
	SQL
on($from, "$changes; INSERT INTO widened VALUES (2, 0.00000001)");
refused_ok(
	'', 'back',
	qr/index public\.newer/, qr/function public\.newest/,
	qr/privileges.*public\.tokens/, qr/column public\.widened\.amount/);
wait_sql($m->{$to}, 'SELECT count(*) FROM widened', 2, db => 'shop');
on($to, $changes);
refused_ok('', 'a rounded value', qr/table public\.widened differs/);

on($from, 'ALTER TABLE visited ADD at date; INSERT INTO visited VALUES (6)');
refused_ok('', 'the way back has stopped', qr/column public\.visited\.at is missing/);
on($to, 'ALTER TABLE visited ADD at date');
wait_sql($m->{$to}, 'SELECT count(*) FROM visited', 1, db => 'shop');

my $holder = open_session($m->{$from}, db => 'shop');
$holder->query_safe('BEGIN; INSERT INTO visited VALUES (7)');
refused_ok(
	'--timeout=1s',
	'a long writer',
	qr/public\.visited could not be compared: on the target, process \d+ has a lock/);
$holder->query_safe('COMMIT');
$holder->quit;
cli_ok($m, 'verify --repair', 0, qr/repairing table "public.widened"/,
	'the remedy on the way back');
moved_ok('', 'back');

# What is accepted, by the option that the refusal prints, stays so.
on($to, 'CREATE INDEX "only here" ON cents (id, amount)');
my ($option) = refused_ok('', 'an index too many') =~ /--accept='(.*)'\./;
is((cli($m, 'verify', "--accept=$option"))[0], 0, "--accept=$option");
on($to, 'CREATE INDEX also_here ON cents (amount, id)');
admin($m, $to, 'SET session_replication_role = replica; DELETE FROM night');
cli_ok($m, 'verify --accept=ind*:*.also_*', 1, qr/\A(?!.*here).*night differs/s, 'a pattern');
cli_ok($m, 'switchover --accept=*:public.night', 0, qr/writes now/, 'all are remembered');

done_testing();
