# Both subscriptions get right values and apply them, whatever roles and databases set, and
# whatever a table's owner has given up.
#
# Needs servers: 12

use strict;
use warnings FATAL => 'all';

use SyncpoolTest;
use SyncpoolTest::Command;
use Test::More;

my $m = new_migration(version => server_root(12) && 12);

admin($m, 'source', <<~'SQL');
	SET ROLE app;
	CREATE TABLE t (id serial PRIMARY KEY, d date, i interval, f float8, cash money);
	CREATE UNLOGGED TABLE u (LIKE t);
	CREATE MATERIALIZED VIEW v AS TABLE t;
	SELECT lo_from_bytea(1, 'one');
	SQL
cli_ok($m, 'migrate', 0, qr/follows/, 'migrate');

admin($m, 'target', <<~'SQL');
	ALTER ROLE CURRENT_USER SET datestyle = 'SQL, DMY';
	ALTER ROLE CURRENT_USER SET intervalstyle = sql_standard;
	ALTER ROLE CURRENT_USER SET extra_float_digits = -5;
	SQL
cli_ok($m, 'switchover --reverse --accept=setting:*', 0, qr/follows the target/, 'switchover');
admin($m, 'target', "ALTER ROLE CURRENT_USER SET lc_monetary = 'cs_CZ.UTF-8'");
cli_ok($m, 'verify --repair', 0, qr/has the same/, 'a setting reaches the source');
admin($m, 'target', <<~'SQL');
	SELECT pg_terminate_backend(pid) FROM pg_stat_replication;
	TRUNCATE t RESTART IDENTITY;
	INSERT INTO t VALUES (DEFAULT, '2027-03-04', make_interval(0, 0, 0, -1, -2), pi(), 1234.56::numeric);
	INSERT INTO u TABLE t;
	REFRESH MATERIALIZED VIEW v;
	SQL
cli_ok($m, 'rollback --no-verify', 0, qr/source takes the writes/, 'rollback');
is( admin(
		$m, 'source',
		'SELECT id, d, i, f, cash::numeric FROM (TABLE t UNION ALL TABLE u UNION ALL TABLE v) r'),
	join("\n", ('1|2027-03-04|-1 days -02:00:00|3.141592653589793|1234.56') x 3),
	'the values have come back as they were written');

$m = new_migration(version => undef);
admin($m, 'source', <<~'SQL');
	SET ROLE app;
	CREATE TABLE no_truncate (id int PRIMARY KEY);
	CREATE TABLE no_writes (id int PRIMARY KEY, note text);
	CREATE TABLE forced (id int PRIMARY KEY);
	REVOKE TRUNCATE ON no_truncate FROM app;
	REVOKE ALL ON no_writes FROM app;
	GRANT UPDATE (note) ON no_writes TO app;
	ALTER TABLE forced ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
	SQL

sub write_to
{
	my ($side, $id) = @_;

	admin($m, $side, <<~"SQL") for qw(no_truncate no_writes forced);
		TRUNCATE $_;
		INSERT INTO $_ VALUES ($id), (0);
		UPDATE $_ SET id = -id;
		DELETE FROM $_ WHERE id = 0;
		SQL
	return;
}

sub as_superuser
{
	my ($side) = @_;
	return admin($m, $side,
		"SELECT count(*) FROM pg_subscription s WHERE (to_jsonb(s) -> 'subrunasowner')::bool");
}

write_to('source', 1);
cli_ok($m, 'migrate', 0, qr/follows/, 'migrate, with owners that are restricted');
write_to('source', 2);
is(as_superuser('target'), 0, 'the subscription does not get run_as_owner');

# A default takes a value from a sequence, which a read-only transaction may not.
admin($m, 'target', 'ALTER TABLE forced ADD extra serial');
write_to('source', 3);
wait_until('the row', sub { admin($m, 'target', 'SELECT id FROM forced') eq '-3' });
admin($m, 'target', 'ALTER TABLE forced DROP extra');

# The same again, by a schema change that is replayed.
admin($m, 'source', <<~'SQL');
	ALTER TABLE no_truncate ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
	REVOKE INSERT ON forced FROM app;
	SQL
write_to('source', 5);
my $schema = dump_of($m, 'source', '--schema-only', '--schema=public');

cli_ok($m, 'switchover --reverse', 0, qr/follows the target/, 'switchover');
same_contents_ok($m, 'after the switchover');
write_to('target', 4);
is(as_superuser('source'), 0, 'nor does that of the way back');
cli_ok($m, 'rollback', 0, qr/source takes the writes/, 'rollback');
same_contents_ok($m, 'after the rollback');
cli_ok($m, 'finish', 0, qr/removed/, 'finish');
is(dump_of($m, $_, '--schema-only', '--schema=public'), $schema, "the $_ has its restrictions")
  for qw(source target);

done_testing();
