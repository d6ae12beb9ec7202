# A whole migration under writes, there and back, judged by pg_dump.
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

create_ledger($m);
admin($m, 'source', <<~'SQL');
	CREATE ROLE "Read ""only""" NOINHERIT CONNECTION LIMIT 7 PASSWORD 'secret' VALID UNTIL '2100-01-01';
	GRANT "Read ""only""" TO app WITH ADMIN OPTION;
	ALTER ROLE app SET work_mem = '5MB';
	ALTER ROLE app IN DATABASE shop SET search_path = public, "Odd, 'one'";
	ALTER DATABASE shop SET timezone = 'Asia/Tokyo';
	ALTER DATABASE shop SET datestyle = 'SQL, DMY';
	ALTER DATABASE shop CONNECTION LIMIT 50;
	COMMENT ON DATABASE shop IS 'it''s ours';
	REVOKE CONNECT ON DATABASE shop FROM PUBLIC;

	SET ROLE app;
	CREATE SCHEMA "Odd, 'one'";
	CREATE TABLE "Odd, 'one'"."50% ""off""" ("system_user" serial, "\" json, day date DEFAULT '2020-02-03');
	INSERT INTO "Odd, 'one'"."50% ""off""" DEFAULT VALUES;
	GRANT SELECT ON ledger TO "Read ""only""";

	CREATE TABLE events (id int PRIMARY KEY, at date) PARTITION BY RANGE (id);
	CREATE INDEX ON events (at);
	CREATE TABLE events_0 PARTITION OF events FOR VALUES FROM (0) TO (100);
	INSERT INTO events SELECT generate_series(0, 99), '2020-02-03';
	ALTER TABLE events ADD CONSTRAINT recent CHECK (at > '2021-01-01') NOT VALID;
	COMMENT ON CONSTRAINT recent ON events IS 'since 2021';

	CREATE DOMAIN small AS int;
	CREATE TABLE old_rows (id int PRIMARY KEY, n small);
	CREATE UNLOGGED TABLE old_scratch (n int REFERENCES old_rows);
	INSERT INTO old_rows VALUES (1, 1000);
	INSERT INTO old_scratch VALUES (1);
	ALTER DOMAIN small ADD CHECK (VALUE < 10) NOT VALID;
	ALTER TABLE old_scratch ADD CHECK (n > 1) NOT VALID;

	CREATE TABLE computed (n int, twice int GENERATED ALWAYS AS (2 * n) STORED);
	CREATE TABLE by_index (code text NOT NULL UNIQUE, body json);
	CREATE TABLE no_identity (id int PRIMARY KEY);
	ALTER TABLE no_identity REPLICA IDENTITY NOTHING;
	INSERT INTO computed VALUES (1);
	INSERT INTO by_index VALUES ('a', '1');
	INSERT INTO no_identity VALUES (1);

	CREATE MATERIALIZED VIEW z_first AS SELECT count(*) AS n FROM events;
	CREATE VIEW between_them AS TABLE z_first;
	CREATE MATERIALIZED VIEW a_second AS TABLE between_them;
	CREATE MATERIALIZED VIEW unpopulated AS SELECT 1 AS n WITH NO DATA;
	CREATE SEQUENCE unused START 5;
	CREATE SEQUENCE restarted;
	SELECT setval('restarted', 42, false);
	CREATE PUBLICATION their_own FOR TABLE ledger;

	SELECT lo_from_bytea(7001, repeat('0123456', 300000)::bytea), lo_create(7002), lo_create(7003);
	GRANT SELECT ON LARGE OBJECT 7001 TO "Read ""only""";
	COMMENT ON LARGE OBJECT 7001 IS 'two pieces and a bit';

	RESET ROLE;
	CREATE EXTENSION citext;
	CREATE TABLE names (name citext, tags varchar[]);
	INSERT INTO names VALUES ('a', '{b}');
	ALTER TABLE names OWNER TO app;
	SQL

my $updates = <<~'SQL';
	SET ROLE app;
	UPDATE computed SET n = n + 1;
	UPDATE by_index SET body = to_json(random());
	UPDATE no_identity SET id = id + 1;
	UPDATE names SET name = name || 'a';
	UPDATE "Odd, 'one'"."50% ""off""" SET day = day + 1;
	SQL
my $globals = <<~'SQL';
	SELECT rolname, rolinherit, rolcanlogin, rolconnlimit, rolpassword, rolvaliduntil
	FROM pg_authid WHERE oid >= 16384 ORDER BY 1;
	SELECT roleid::regrole, member::regrole, admin_option FROM pg_auth_members WHERE member >= 16384;
	SELECT setrole::regrole::text, setdatabase <> 0, setconfig FROM pg_db_role_setting ORDER BY 1, 2;
	SELECT datdba::regrole, datconnlimit, datacl, shobj_description(oid, 'pg_database')
	FROM pg_database WHERE datname = 'shop';
	SQL
my $globals_before = admin($m, 'source', $globals);

sub status
{
	my ($status, $output) = cli($m, 'status', '--json');
	return $status == 0 ? decode_json($output) : die $output;
}

# Clients knock at both servers throughout.
my @on_source = (
	start_client($m, 'source'),
	start_client($m, 'source', settings => 'SET synchronous_commit = off'));
my $on_target = start_client($m, 'target');
wait_acknowledged(@on_source);

my $output = cli_ok($m, 'check', 0, qr/can be migrated/, 'check accepts the database');
is_deeply(
	[ $output =~ /table "(.*)" \(.*\) cannot be replicated/g ],
	[ map { "public.$_" } qw(old_scratch scratch) ],
	'and names the tables that wait for the switchover');
is(sql($m->{target}, "SELECT count(*) FROM pg_database WHERE datname = 'shop'"),
	0, 'check has created nothing');

cli_ok($m, 'migrate --jobs=3', 0, qr/copied and verified/, 'migrate');
core_sync_unused_ok($m->{target}, 'migrate');
ok(!takes_writes($m, 'target'), 'the target is closed to the application');
is_deeply([ @{ status() }{qw(phase writable health)} ], [qw(migrated source streaming)], 'status');
ok(status()->{ready}, 'a switchover would be accepted');

admin($m, 'source', $updates . <<~'SQL');
	CREATE TYPE mood AS ENUM ('ok');
	CREATE TABLE later (id serial, mood mood);
	GRANT INSERT ON later TO PUBLIC;
	INSERT INTO later (mood) VALUES ('ok');
	UPDATE later SET id = id + 1;
	CREATE TABLE events_1 PARTITION OF events FOR VALUES FROM (100) TO (200);
	CREATE TABLE events_2 PARTITION OF events FOR VALUES FROM (200) TO (300);
	INSERT INTO events SELECT generate_series(100, 299), now();
	SQL
cli_ok(
	$m, 'migrate', 0,
	qr/copied and verified/,
	'migrate finds the tables that were created since');

# Whatever changes after the first pass must be copied again.
wait_acknowledged(@on_source);
stop_client($on_target);
my $process =
  has_stop_points($m->{target}) && suspend_cli($m, 'prepared', 'switchover', '--reverse');
admin($m, 'source', $updates . <<~'SQL');
	SELECT lo_put(7001, 1500000, 'changed'), lo_unlink(7002);
	GRANT UPDATE ON LARGE OBJECT 7003 TO PUBLIC;
	SELECT setval('restarted', 7, false);
	SQL
wait_acknowledged(@on_source);
$process->{harness}->signal('CONT') if $process;
(my $status, $output) = $process ? finish_cli($process) : cli($m, 'switchover', '--reverse');
is($status, 0, 'switchover');
like($output, qr/were stopped for \d+\.\d+ s/, 'it says how long writes were stopped');

ok(!takes_writes($m, 'source'), 'the source is closed to the application');
nothing_lost_ok($m, 'target', \@on_source, 'switchover');
same_contents_ok($m, 'switchover');
is(admin($m, 'target', $globals), $globals_before,
	'roles, settings and privileges have come along');
is(admin($m, 'target', <<~'SQL'), "100\nf\nt", 'so have statistics, and stale materialized views');
	TABLE a_second;
	SELECT relispopulated FROM pg_class WHERE relname = 'unpopulated';
	SELECT count(*) > 0 FROM pg_stats WHERE tablename = 'events';
	SQL
is(admin($m, 'source', 'SELECT count(*) FROM pg_replication_slots'), 0, 'the source keeps no WAL');
cli_ok($m, 'switchover --reverse', 0, qr/already/, 'a second switchover changes nothing');
cli_ok($m, 'migrate', 2, qr/switched to the target already/, 'migrate is refused now');

$on_target = start_client($m, 'target');
wait_acknowledged($on_target);
admin($m, 'target', $updates . 'CREATE TABLE newest (n serial); INSERT INTO newest DEFAULT VALUES');
is_deeply([ @{ status() }{qw(phase writable)} ], [ 'switched over', 'target' ], 'status');
wait_acknowledged($on_target);

stop_client(@on_source);
cli_ok($m, 'rollback --reverse', 0, qr/source takes the writes now/, 'rollback');
ok(!takes_writes($m, 'target'), 'the target is closed again');
nothing_lost_ok($m, 'source', [ @on_source, $on_target ], 'rollback');
same_contents_ok($m, 'rollback');
is(admin($m, 'source', $globals), $globals_before, "the source's settings are as they were");

push @on_source, start_client($m, 'source');
wait_acknowledged($on_source[-1]);
cli_ok($m, 'switchover', 0, qr/gets no more changes/, 'a second attempt, without a way back');
wait_acknowledged($on_target);
cli_ok($m, 'rollback', 2, qr/not being kept up to date/, 'then rollback is refused');
stop_client($on_source[-1], $on_target);
nothing_lost_ok($m, 'target', [ @on_source, $on_target ], 'second switchover');

cli_ok($m, 'finish --lift-fence', 0, qr/current data is on the target/, 'finish');
traces_ok($m, 'finish');
is(admin($m, $_, <<~'SQL'), 'no_identity|n', "replica identities on the $_ are as they were")
	SELECT relname, relreplident FROM pg_class WHERE relkind = 'r' AND oid >= 16384 AND relreplident <> 'd'
	SQL
  for qw(source target);

# The versions print the columns of a view differently.
same_contents_ok($m, 'schema', '--schema-only',
	map { "--exclude-table=$_" } qw(between_them a_second));
cli_ok($m, 'finish --lift-fence', 0, qr/no migration/, 'a second finish does nothing');

done_testing();
