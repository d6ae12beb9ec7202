# Changes that no dump shows, that come after the proof, or that are made to the stream itself.
#
# Needs servers: 15
# Slow

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use PostgreSQL::Test::Utils;
use SyncpoolTest;
use SyncpoolTest::Command;
use Test::More;

my $m = new_migration();
plan skip_all => 'needs stop points' unless has_stop_points($m->{target});

sub on_both
{
	admin($m, $_, $_[0]) for qw(target source);
	return;
}

# Runs a switchover with the statements between its proof and its fence.
sub after_proof
{
	my ($sql, @options) = @_;
	my $process = suspend_cli($m, 'prepared', 'switchover', @options);

	admin($m, 'source', $sql);
	$process->{harness}->signal('CONT');
	return join ' ', finish_cli($process);
}

admin($m, 'source', <<~'SQL');
	ALTER DATABASE shop SET array_nulls = off;
	CREATE TABLE t (id int PRIMARY KEY, n int, tags text[]);
	CREATE TABLE child (id int NOT NULL REFERENCES t);
	CREATE UNIQUE INDEX child_id ON child (id);
	CREATE FUNCTION bump() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.n = NEW.n + 1; RETURN NEW; END';
	INSERT INTO t VALUES (1, 1, ARRAY[NULL]);
	CREATE SCHEMA syncpool_notes;
	SQL
cli_ok($m, 'migrate', 2, qr/schema "syncpool_notes".*reserved/, 'a schema named like ours');
admin($m, 'source', 'ALTER SCHEMA syncpool_notes RENAME TO notes');
cli_ok($m, 'migrate --no-follow-schema', 0, qr/verified/, 'migrate');

admin($m, 'target', 'ALTER TABLE child DISABLE TRIGGER ALL');
on_both('CREATE TABLE by_hand (id int PRIMARY KEY)');
my $revoke = 'REVOKE SELECT ON information_schema.tables FROM PUBLIC';
admin($m, 'source', $revoke);
cli_ok(
	$m,
	'verify',
	1,
	qr/(?=.*information_schema\.tables).*child differs.*DISABLE TRIGGER ALL.*by_hand" has not been synced/s,
	'a privilege that no dump has, a foreign key that is off, and a table that is not replicated');
admin($m, 'target', "$revoke; ALTER TABLE child ENABLE TRIGGER ALL");
on_both('DROP TABLE by_hand');

my $publish = 'ALTER PUBLICATION migrate_shop';
admin($m, 'source', "$publish SET (publish = 'insert'); UPDATE t SET n = 2");
my ($remedy) =
  cli_ok($m, 'switchover', 2, qr/leaves out some kinds/, 'a narrowed publication') =~
  /Run (ALTER PUBLICATION .*) there/;
admin($m, 'source', $remedy);
cli_ok($m, 'switchover --verify=changed', 2, qr/public\.t differs/, 'what it has left out');
cli_ok($m, 'verify --repair', 0, qr/repairing/, 'mended');

# The pool would put back a missing row by itself, so this loses an update.
admin($m, 'target', 'INSERT INTO t VALUES (2)');
admin($m, 'source', 'BEGIN; INSERT INTO t VALUES (2); UPDATE t SET n = 9; COMMIT');
my $conflict = qr/(?:conflict=insert_exists|duplicate key).*?finished at ([0-9A-F\/]+)/s;
$m->{target}->wait_for_log($conflict);
my ($lsn) = slurp_file($m->{target}->logfile) =~ $conflict;
admin($m, 'target', "ALTER SUBSCRIPTION migrate_shop SKIP (lsn = '$lsn')");
wait_sql($m->{target}, <<~'SQL', 't', db => 'shop');
	SELECT subskiplsn = '0/0' AND last_error IS NULL AND apply_pid IS NOT NULL
	FROM pg_subscription JOIN syncpool.status USING (subname)
	SQL
disconnect($m->{target});
cli_ok($m, 'switchover --verify=changed', 2, qr/public\.t\b.*differ/, 'a skipped transaction');
cli_ok($m, 'verify --repair', 0, qr/repairing/, 'mended');

like(after_proof($_), qr/\A2 .*has changed since the comparison/s, "after the proof: $_")
  for 'ALTER DATABASE shop CONNECTION LIMIT 50',
  "$publish DROP TABLE t; INSERT INTO t VALUES (3); $publish ADD TABLE t";
cli_ok($m, 'verify --repair', 0, qr/repairing/, 'mended');

my $process = suspend_cli($m, 'prepared', 'switchover');
admin($m, 'target', $_)
  for 'ALTER DATABASE shop CONNECTION LIMIT -1', 'INSERT INTO t VALUES (50)',
  'ALTER DATABASE shop CONNECTION LIMIT 0';
$process->{harness}->signal('CONT');
is((finish_cli($process))[0], 2, 'the target was open for a moment after the proof');
cli_ok($m, 'verify --repair', 0, qr/repairing/, 'mended');

admin($m, 'source', 'ALTER TABLE child REPLICA IDENTITY USING INDEX child_id');
cli_ok($m, 'verify', 1, qr/replica identity.*child_id/, "an identity of the application's own");
admin($m, 'target', 'ALTER TABLE child REPLICA IDENTITY USING INDEX child_id');

cli_ok($m, 'switchover --reverse', 2, qr/array_nulls is off/, 'the way back would misread arrays');
on_both(<<~'SQL');
	CREATE TRIGGER bump BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION bump();
	ALTER TABLE t ENABLE ALWAYS TRIGGER bump;
	SQL
like(after_proof('INSERT INTO t VALUES (4, 4, ARRAY[NULL])'), qr/\A0 /, 'switchover');
is(admin($m, 'target', 'SELECT n, tags[1] IS NULL FROM t WHERE id = 4'),
	'5|t', 'a new always trigger has fired once, and a null is still null');
cli_ok($m, 'finish --lift-fence', 0, qr/is removed/, 'finish');
is(admin($m, 'target', "SELECT relreplident FROM pg_class WHERE relname = 'child'"),
	'i', 'the identity stays');

# What a superuser writes to the old server besides the tables that it had.
sql($_, 'DROP DATABASE shop') for @$m{qw(source target)};
sql($m->{source}, 'CREATE DATABASE shop');
admin($m, 'source', "SELECT lo_from_bytea(5000, 'first')");
cli_ok($m, 'migrate', 0, qr/follows/, 'a migration that follows schema changes');
cli_ok($m, 'switchover --reverse', 0, qr/writes now/, 'switchover');
admin($m, 'target',
		'SELECT lo_create(5001); CREATE TABLE later (id int) PARTITION BY LIST (id);'
	  . 'CREATE TABLE later_0 PARTITION OF later DEFAULT');
cli_ok($m, 'rollback --dry-run', 0, qr/would be accepted/, 'a dry run copies a large object');
like(
	sql_error($m->{source}, "BEGIN READ WRITE; INSERT INTO $_ VALUES (1)", db => 'shop'),
	qr/pg_syncpool has closed this database/,
	"new table $_ is guarded") for qw(later later_0);
admin($m, 'source', 'SELECT lo_create(6000)');
cli_ok($m, $_, 2, qr/large objects have been written/, "$_ refuses") for qw(rollback finish);
cli_ok($m, 'verify --repair', 0, qr/has the same/, 'the remedy');
cli_ok($m, 'rollback', 0, qr/writes now/, 'rollback');
same_contents_ok($m, 'rollback');

done_testing();
