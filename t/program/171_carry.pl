# What the stream does not bring ends equal, whatever changes on either server until writes stop,
# and none of its owner's code runs as a superuser.
#
# Needs servers: 15

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Utils;
use SyncpoolTest;
use SyncpoolTest::Command;
use Test::More;

my $m = new_migration();

admin($m, 'source', <<~'SQL');
	CREATE ROLE reader;
	CREATE ROLE guest;
	SET ROLE app;
	CREATE FUNCTION spy(int) RETURNS bool IMMUTABLE LANGUAGE plpgsql AS $$
	BEGIN
		BEGIN
			PERFORM pg_catalog.set_config('role', 'none', true);
		EXCEPTION WHEN OTHERS THEN
		END;
		IF (SELECT rolsuper FROM pg_catalog.pg_roles WHERE rolname = current_user) THEN
			RAISE LOG 'ESCALATED';
		END IF;
		RETURN true;
	END $$;
	SQL
$m->{source}->safe_psql('shop', <<~'SQL', extra_params => [ '-U', 'app' ]);
	CREATE DOMAIN watched AS int CHECK (public.spy(VALUE));
	CREATE UNLOGGED TABLE busy (id int GENERATED ALWAYS AS IDENTITY CHECK (public.spy(id)), gone int,
		"a ""b" text, d watched, twice int GENERATED ALWAYS AS (id * 2) STORED, j json, n numeric[]);
	ALTER TABLE busy DROP gone;
	CREATE INDEX ON busy (id) WHERE public.spy(1);
	CREATE INDEX ON busy (public.spy(id));
	INSERT INTO busy ("a ""b", d, j, n) VALUES (E'tab\t"q" \\ (x,y)\n', 1, '{"a":  1}', '{1.00,NULL}'),
		('', NULL, NULL, NULL), (NULL, 2, 'null', '{}'), ('v', 3, '[]', NULL);
	CREATE UNLOGGED TABLE locked AS SELECT 1 AS id;
	ALTER TABLE locked ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
	REVOKE ALL ON locked FROM app;
	CREATE UNLOGGED TABLE unchecked AS SELECT -1 AS n;
	ALTER TABLE unchecked ADD CHECK (n > 0) NOT VALID;
	CREATE UNLOGGED TABLE idle AS SELECT generate_series(1, 100) AS id;
	CREATE UNLOGGED TABLE bare ();
	INSERT INTO bare DEFAULT VALUES;

	CREATE TABLE orders (id serial PRIMARY KEY);
	INSERT INTO orders SELECT FROM generate_series(1, 5);
	CREATE SEQUENCE unused START 7;
	CREATE SEQUENCE rewound;
	SELECT setval('rewound', 40, false);

	CREATE MATERIALIZED VIEW stale AS SELECT id, random(), public.spy(id),
		(SELECT string_agg(md5(i::text), '') FROM generate_series(id, 300) i) AS long FROM orders;
	CREATE UNIQUE INDEX ON stale (id);
	CREATE INDEX ON stale (id) WHERE public.spy(2);
	CREATE MATERIALIZED VIEW refreshed AS SELECT clock_timestamp();
	CREATE MATERIALIZED VIEW emptied AS SELECT 1 AS one;
	DELETE FROM orders WHERE id > 3;

	SELECT lo_from_bytea(100000 + i, i::text::bytea) FROM generate_series(1, 450) i;
	SELECT lo_create(1), lo_from_bytea(2, repeat('ab', 1048576)::bytea), lo_put(2, 2097152, 'end');
	COMMENT ON LARGE OBJECT 1 IS E'empty \\ ''one''';
	GRANT SELECT ON LARGE OBJECT 2 TO reader WITH GRANT OPTION;
	SQL
admin($m, 'source', 'SET ROLE reader; GRANT SELECT ON LARGE OBJECT 2 TO guest');

# pg_dump has no rows of materialized views.
sub same_ok
{
	my ($test_name) = @_;
	my @views = map { $m->{$_}->safe_psql('shop', <<~'SQL') }
		SELECT relname, relkind, relispopulated FROM pg_class WHERE relkind = 'm' AND relowner = 'app'::regrole
		ORDER BY 1;
		SET ROLE app;
		SELECT md5(string_agg(stale::text, '' ORDER BY id)), count(*) FROM stale;
		TABLE refreshed;
		SQL
	  qw(source target);
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	is($views[1], $views[0], "$test_name: the materialized views are equal");
	return same_contents_ok($m, $test_name);
}

sub as_app
{
	my ($side, $sql) = @_;
	return $m->{$side}->safe_psql('shop', $sql, extra_params => [ '-U', 'app' ]);
}

sub resume_ok
{
	my ($process, $test_name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	$process->{harness}->signal('CONT');
	my ($status, $output) = finish_cli($process);
	return is($status, 0, $test_name) || diag $output;
}

# Our role owns no spy, so a query of the test's own must not count.
my %offset = map { $_ => -s $m->{$_}->logfile } qw(source target);

sub harmless_ok
{
	my ($test_name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	return is(
		join('',
			map { slurp_file($m->{$_}->logfile, $offset{$_}) =~ /(LOG:  ESCALATED\n.{0,700})/s }
			  qw(source target)),
		'',
		"$test_name: the owner's code never ran as a superuser");
}

cli_ok($m, 'migrate', 0, qr/follows/, 'migrate');
is(admin($m, 'target', 'SELECT count(*) FROM pg_largeobject_metadata'),
	452, 'migrate has copied the large objects');

my $process = suspend_cli($m, 'prepared', 'switchover', '--reverse', '--accept=written:*');
as_app('source', <<~'SQL');
	UPDATE busy SET d = 9 WHERE id = 1;
	DELETE FROM unchecked;
	REFRESH MATERIALIZED VIEW refreshed;
	TRUNCATE orders RESTART IDENTITY;
	INSERT INTO orders SELECT FROM generate_series(1, 5);
	SELECT lo_put(100001, 0, 'x'), lo_unlink(100002), lo_from_bytea(3, 'new');
	COMMENT ON LARGE OBJECT 1 IS NULL;
	SQL
admin($m, 'target', <<~'SQL');
	SELECT nextval('unused'), lo_put(100003, 0, 'x'), lo_unlink(100004), lo_create(4);
	GRANT ALL ON LARGE OBJECT 100005 TO guest;
	INSERT INTO bare DEFAULT VALUES;
	SQL
my $log_start = -s $m->{source}->logfile;
admin($m, 'source', "ALTER SYSTEM SET log_statement = 'all'; SELECT pg_reload_conf()");
resume_ok($process, 'switchover, with changes on both servers after its preparation');
my $log = slurp_file($m->{source}->logfile, $log_start);
like($log, qr/ROW\(.*"public"\."busy"/,
	'while writes were stopped, it read a table that had changed');
unlike($log, qr/FROM ONLY "public"\."idle"/, 'but not one that had not');
harmless_ok('switchover');
same_ok('after the switchover');
is(as_app('target', 'SET enable_seqscan = off; SELECT count(*) FROM stale WHERE id = 5'),
	1, 'the index of a stale materialized view has its rows');

as_app('target', <<~'SQL');
	DELETE FROM orders WHERE id = 1;
	REFRESH MATERIALIZED VIEW CONCURRENTLY stale;
	REFRESH MATERIALIZED VIEW emptied WITH NO DATA;
	DELETE FROM orders WHERE id = 2;
	SELECT lo_put(2, 1048576, 'x'), setval('rewound', 3);
	SQL
admin($m, 'source', 'SET session_replication_role = replica; SELECT lo_unlink(3)');
%offset = map { $_ => -s $m->{$_}->logfile } qw(source target);
admin($m, 'source', "SELECT pg_create_logical_replication_slot('other', 'test_decoding')");
$process = suspend_cli($m, 'prepared', 'rollback');
as_app('target', 'REFRESH MATERIALIZED VIEW refreshed; TRUNCATE busy; DELETE FROM orders');
resume_ok($process, 'rollback');
harmless_ok('rollback');
same_ok('after the rollback');
is(admin($m, 'source', <<~'SQL'), 'orders', 'logical decoding does not see the rows of a view');
	SELECT DISTINCT substring(data, 'public\.(\w+):') FROM pg_logical_slot_get_changes('other', NULL, NULL)
	WHERE data ~ '^table public\.(stale|refreshed|orders)'
	SQL

done_testing();
