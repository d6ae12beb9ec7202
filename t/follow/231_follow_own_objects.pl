# What the application can do to the objects that follow it, and what they leave behind.
# Needs servers: 15

use strict;
use warnings FATAL => 'all';

use SyncpoolTest;
use SyncpoolTest::Command;
use SyncpoolTest::Follow;
use Test::More;

my $m = new_migration(conf => 'logical_decoding_work_mem = 64kB');

deploy($m, 'CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE keyless (x int)');
cli_ok($m, 'migrate', 0, qr/follows the source/, 'migrate');

admin($m, 'source', <<~'SQL');
	CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''audited''; END';
	DO $$ DECLARE t text; BEGIN
		FOR t IN SELECT format('%I.%I', schemaname, tablename) FROM pg_tables
			WHERE schemaname NOT IN ('pg_catalog', 'information_schema')
		LOOP
			EXECUTE format('ALTER TABLE %s ADD tenant int NOT NULL, OWNER TO app, DISABLE TRIGGER ALL;
				ALTER TABLE %1$s ENABLE TRIGGER ALL; ALTER TABLE %1$s ALTER tenant SET DEFAULT 1;
				CREATE TRIGGER audit BEFORE DELETE ON %1$s FOR EACH ROW EXECUTE FUNCTION audit()', t);
		END LOOP;
	END $$;
	GRANT pg_write_all_data TO app
	SQL
followed_ok($m, "a superuser's loop over all tables", 'CREATE TABLE u (x int)');
deploy($m, 'ALTER TABLE keyless REPLICA IDENTITY FULL');
like(
	eval { deploy($m, q{INSERT INTO syncpool_migration.changes VALUES (false, 1, 1, '{}')}) } // $@,
	qr/syncpool_superuser/,
	'pg_write_all_data cannot forge a change');

admin($m, 'target', 'CREATE TABLE clash (x text)');
deploy($m, 'CREATE TABLE clash (x int)');
like(await_replay($m)->{error}, qr/already exists/, 'a change is rejected');
admin($m, 'target', 'DROP TABLE clash');
wait_sql($m->{target}, 'SELECT syncpool_migration.rejection() IS NULL', 't', db => 'shop');

cli_ok($m, 'switchover --reverse', 0, qr/writes now/, 'switchover');
$m->{from} = 'target';

# The WAL sender must find the transaction aborted already.
my $subscription = admin($m, 'source', 'SELECT subname FROM pg_subscription');
admin($m, 'source', "ALTER SUBSCRIPTION $subscription DISABLE");
wait_sql($m->{target}, 'SELECT count(*) FROM pg_stat_replication', 0);
deploy($m, <<~'SQL');
	BEGIN; SAVEPOINT a; INSERT INTO t VALUES (0); RELEASE a;
	INSERT INTO t SELECT generate_series(1, 5000); ROLLBACK
	SQL
admin($m, 'source', "ALTER SUBSCRIPTION $subscription ENABLE");
followed_ok(
	$m,
	'the way back, after a large transaction with a savepoint is rolled back',
	'ALTER TABLE u ADD y int');

cli_ok($m, 'finish', 0, qr/removed/, 'finish');
is(sql($m->{target}, q{SELECT * FROM pg_ls_dir('pg_stat_tmp') f WHERE f ~ 'syncpool'}),
	'', 'leaves no file');
is(admin($m, $_, q{SELECT relname FROM pg_class WHERE relreplident = 'f'}),
	'keyless', "nor takes back a FULL that the application has chosen on the $_")
  for qw(source target);

done_testing();
