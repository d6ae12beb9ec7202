# Rows that a valid constraint would reject if it were asked again are copied and streamed, in
# both directions, and the constraints come back as they were.
#
# Needs servers: 15

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use PostgreSQL::Test::Utils;
use SyncpoolTest;
use SyncpoolTest::Command;
use SyncpoolTest::Follow;
use Test::More;

my $m = new_migration();
my @whole = qw(--no-publications --no-subscriptions);

deploy($m, <<~'SQL');
	CREATE FUNCTION inner_test(n int) RETURNS bool LANGUAGE sql IMMUTABLE AS 'SELECT n > 0';
	CREATE FUNCTION unqualified(n int) RETURNS bool LANGUAGE sql AS 'SELECT inner_test(n)';
	CREATE FUNCTION dynamic(n int) RETURNS bool LANGUAGE plpgsql
		AS $$ DECLARE r bool; BEGIN EXECUTE 'SELECT inner' || '_test($1)' INTO r USING n; RETURN r; END $$;
	CREATE FUNCTION replaced(n int) RETURNS bool LANGUAGE sql IMMUTABLE AS 'SELECT true';
	CREATE TABLE z_codes (code int PRIMARY KEY);
	CREATE FUNCTION known(n int) RETURNS bool LANGUAGE sql
		AS 'SELECT EXISTS (SELECT FROM public.z_codes WHERE code = n)';
	CREATE DOMAIN recent AS timestamptz CHECK (VALUE >= now());
	CREATE DOMAIN required AS int NOT NULL CHECK (VALUE BETWEEN 1 AND 9 AND unqualified(VALUE));
	CREATE DOMAIN present AS int CHECK (VALUE IS NOT NULL);

	CREATE TABLE t (
		id serial PRIMARY KEY,
		at timestamptz DEFAULT now() CHECK (at >= now()),
		ats recent[] DEFAULT ARRAY[now()],
		tenant text DEFAULT 'a' CHECK (tenant = current_setting('app.tenant')),
		who name DEFAULT session_user CHECK (who = session_user),
		a int DEFAULT 1 CHECK (unqualified(a) OR a < 0) CHECK (dynamic(a)) CHECK (known(a)),
		b int DEFAULT 1 CONSTRAINT plain CHECK (b > 0));
	COMMENT ON CONSTRAINT t_at_check ON t IS 'not in the past';
	ALTER TABLE t ADD CONSTRAINT unproven CHECK (dynamic(b)) NOT VALID;
	CREATE UNLOGGED TABLE scratch (LIKE t INCLUDING ALL);
	CREATE TABLE old (n int CHECK (replaced(n)));
	CREATE TABLE heir (CONSTRAINT old_n_check CHECK (replaced(n))) INHERITS (old);
	CREATE TABLE parted (n int CONSTRAINT positive CHECK (dynamic(n))) PARTITION BY LIST (n);
	CREATE TABLE parted_1 PARTITION OF parted FOR VALUES IN (1);
	ALTER TABLE parted ADD CONSTRAINT partly CHECK (n < 9) NOT VALID;
	ALTER TABLE parted_1 VALIDATE CONSTRAINT partly;
	CREATE TABLE strict (id int PRIMARY KEY, r required, p present);

	SET app.tenant = a;
	INSERT INTO z_codes VALUES (1);
	INSERT INTO t DEFAULT VALUES;
	INSERT INTO scratch DEFAULT VALUES;
	INSERT INTO old VALUES (1);
	INSERT INTO heir VALUES (2);
	INSERT INTO parted VALUES (1);
	INSERT INTO strict SELECT 1, r, p FROM z_codes LEFT JOIN strict ON false;
	CREATE MATERIALIZED VIEW outer_join AS SELECT code, r, p FROM z_codes LEFT JOIN strict ON false;
	CREATE OR REPLACE FUNCTION replaced(n int) RETURNS bool LANGUAGE sql IMMUTABLE AS 'SELECT n > 5';
	SQL

my $writes = <<~'SQL';
	SET app.tenant = a;
	INSERT INTO t DEFAULT VALUES;
	INSERT INTO scratch DEFAULT VALUES;
	INSERT INTO parted VALUES (1);
	UPDATE strict SET id = id + 1;
	SQL

sub parked
{
	return admin($m, $_[0],
			"SELECT count(*) FROM pg_constraint WHERE pg_get_constraintdef(oid) ~ 'parked'"
		  . " AND connamespace = 'public'::regnamespace");
}

sub enforced_ok
{
	my ($name) = @_;

	like(
		eval { deploy($m, 'SET app.tenant = b', 'INSERT INTO t DEFAULT VALUES'); 'accepted' } // $@,
		qr/violates check constraint "t_tenant_check"/,
		"$name: the constraints are in force");
	return is(parked($m->{from}), 0, "$name: none is parked");
}

sub replayed_ok
{
	my ($name, @strings) = @_;

	deploy($m, @strings);
	return is_deeply([ await_replay($m) ], [], $name);
}

cli_ok($m, 'check', 0, qr/\A(?!.*constraint).*can be migrated/s, 'check has no doubt of them');
cli_ok($m, 'migrate', 0, qr/copied and verified/, 'migrate');
is( admin(
		$m, 'target',
		"SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE conname = 'plain' LIMIT 1"),
	'CHECK ((b > 0))',
	'a constraint whose verdict cannot vary is left alone');
is( admin(
		$m, 'target',
		"SELECT conrelid::regclass FROM pg_constraint WHERE conname = 'partly' AND convalidated"),
	'parted_1',
	"a partition's copy of a constraint that is NOT VALID stays valid");
replayed_ok('the stream', $writes);

# Each of these needs the constraint, or one that is equal to it.
my $deployment = <<~'SQL';
	ALTER TABLE t ADD c int DEFAULT 1 CONSTRAINT added CHECK (unqualified(c));
	INSERT INTO t (tenant) VALUES (NULL);
	ALTER TABLE t RENAME CONSTRAINT added TO renamed;
	ALTER TABLE t RENAME c TO d;
	ALTER TABLE t ALTER b TYPE int;
	ALTER TABLE t ALTER d SET DEFAULT 2, DROP CONSTRAINT renamed, ADD CHECK (dynamic(d));
	CREATE TABLE parted_2 (LIKE parted INCLUDING ALL);
	ALTER TABLE parted ATTACH PARTITION parted_2 FOR VALUES IN (2);
	CREATE TABLE parted_3 (n int CONSTRAINT positive CHECK (dynamic(n)), CONSTRAINT partly CHECK (n < 9));
	ALTER TABLE parted ATTACH PARTITION parted_3 FOR VALUES IN (3);
	ALTER TABLE parted_1 ADD CONSTRAINT merged CHECK (dynamic(n + 1));
	ALTER TABLE parted ADD CONSTRAINT merged CHECK (dynamic(n + 1));
	INSERT INTO parted VALUES (1), (2), (3);
	CREATE DOMAIN fresh AS int CHECK (unqualified(VALUE));
	CREATE TABLE new (f fresh);
	INSERT INTO new VALUES (1);
	INSERT INTO t (tenant) VALUES (NULL);
	SQL
my $undeployment = <<~'SQL';
	ALTER TABLE t DROP d;
	ALTER TABLE parted DROP CONSTRAINT merged;
	DROP TABLE parted_2, parted_3, new;
	DROP DOMAIN fresh;
	SQL
replayed_ok(
	'schema changes',
	'SET app.tenant = a',
	$deployment, 'ALTER TABLE t VALIDATE CONSTRAINT unproven', $writes);
cli_ok($m, 'status', 0, qr/\A(?!.*(?:constraint|type))/s,
	'status counts what is parked as present');
is( admin(
		$m, 'target',
		"SELECT problem FROM syncpool.check('migrate_shop') WHERE code ~ 'constr|path'"),
	'',
	'nor does the extension object');

cli_ok($m, 'switchover --reverse', 0, qr/writes now/, 'switchover');
$m->{from} = 'target';
enforced_ok('switchover');
replayed_ok('the way back', $writes, $undeployment, $deployment, $writes);
cli_ok($m, 'rollback --reverse', 0, qr/writes now/, 'rollback');
$m->{from} = 'source';
enforced_ok('rollback');
cmp_ok(parked('target'), '>', 10, 'the target does without them again');
cli_ok($m, 'finish --lift-fence', 0, qr/removed/, 'finish');
is(parked('target'), 0, 'finish puts them back');
traces_ok($m, 'finish');
sql($m->{target}, 'DROP DATABASE shop WITH (FORCE)');

# Without following, a later run adds a partition and a constraint.
$m->{follow} = 0;
cli_ok($m, 'migrate', 0, qr/copied and verified/, 'migrate without following');
deploy($m, <<~'SQL', $writes);
	CREATE TABLE parted_4 PARTITION OF parted FOR VALUES IN (4);
	ALTER TABLE strict ADD CHECK (unqualified(id));
	INSERT INTO parted VALUES (4);
	SQL
cli_ok($m, 'migrate', 0, qr/copied and verified/, 'a later run');
deploy($m, $writes, 'INSERT INTO parted VALUES (4)');
cli_ok($m, 'switchover', 0, qr/writes now/, 'switchover');
cli_ok($m, 'finish', 0, qr/removed/, 'finish');

# A restore flattens BETWEEN within AND.
my ($got, $expected) = map { dump_of($m, $_, @whole) =~ tr/()//dr } qw(target source);
same_text_ok($got, $expected, 'the dumps are equal');

done_testing();
