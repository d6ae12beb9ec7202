# Restoring the schema: whose code runs as whom, what a later run adds, many tables, and two
# first runs at once.

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use PostgreSQL::Test::Utils;
use SyncpoolTest;
use SyncpoolTest::Command;
use Test::More;

my $m = new_migration(follow => 0);
my ($source, $target) = @$m{qw(source target)};
my @migrate = qw(migrate --no-follow-schema);

admin($m, 'source', <<~'SQL');
	SET ROLE app;
	CREATE FUNCTION report(n int) RETURNS int LANGUAGE plpgsql IMMUTABLE AS $$BEGIN
		IF current_setting('application_name') ~ '[.]pl' AND current_user <> 'app' THEN
			RAISE 'function of app runs as %', current_user;
		END IF;
		RETURN n;
	END$$;
	CREATE FUNCTION inlined(n int) RETURNS int LANGUAGE sql AS 'SELECT n + 1';
	CREATE TABLE keyed (n int) PARTITION BY LIST ((n + report(1)));
	CREATE TABLE keyed_1 PARTITION OF keyed DEFAULT;
	CREATE TABLE items (
		id int PRIMARY KEY CHECK (id > report(0)), kind int DEFAULT report(2), note text);
	CREATE TABLE generated (n int, twice int GENERATED ALWAYS AS (n * report(2)) STORED);
	CREATE INDEX ON items ((id + report(3))) WHERE id > report(4);
	CREATE INDEX ON items (inlined(id));
	CREATE FUNCTION vet(n int) RETURNS bool LANGUAGE sql AS $$
		SELECT 1 / (NOT rolsuper)::int > 0 FROM pg_roles WHERE rolname = current_user$$;
	CREATE DOMAIN vetted AS int CHECK (vet(VALUE));
	CREATE TABLE bounded (n vetted) PARTITION BY LIST (n);
	CREATE TABLE bounded_1 PARTITION OF bounded FOR VALUES IN (1);
	CREATE DOMAIN small AS int;
	INSERT INTO items (id, note) VALUES (1, 'x');
	SQL

# A deployment takes its locks in another order than pg_dump.
my $deployment = open_session($source, db => 'shop');
$deployment->query_safe('BEGIN; LOCK generated');
my $check = start_cli($m, 'check');
$check->{harness}->pump while $check->{harness}->pumpable && $check->{output} !~ /waiting to dump/;
$deployment->query_safe('LOCK keyed NOWAIT; COMMIT');
$deployment->quit;
like(
	(finish_cli($check))[1],
	qr/has locked table "public.generated".*can be migrated/s,
	'check waits for a locked table, and holds no other meanwhile');

SKIP:
{
	skip 'needs stop points', 2 unless has_stop_points($target);

	# The second has found no database on the target, and then waits for the first.
	my $winner = suspend_cli($m, 'checked', @migrate);
	my $loser = start_cli($m, @migrate);
	wait_until(
		'the second run to ask for the lock',
		sub {
			sql($source,
				"SELECT count(*) FROM pg_stat_activity WHERE query ~ '^SELECT pg_try_adv'");
		});
	$winner->{harness}->signal('CONT');
	is((finish_cli($winner))[0], 0, 'of two first runs, one succeeds');
	unlike((finish_cli($loser))[1], qr/finish/, 'and the other does not advise finish');
}
cli_ok($m, "@migrate", 0, qr/verified/, 'migrate');

admin($m, 'source', <<~'SQL');
	CREATE ROLE snooper;
	CREATE FOREIGN DATA WRAPPER wrapper;
	CREATE SERVER far FOREIGN DATA WRAPPER wrapper;
	CREATE USER MAPPING FOR PUBLIC SERVER far;
	ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO snooper;
	ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT USAGE ON SEQUENCES TO snooper;
	ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC;
	SQL
cli_ok($m, "@migrate", 0, qr/verified/, "the superuser's default privileges");
admin($m, 'source', <<~'SQL');
	CREATE USER MAPPING FOR app SERVER far OPTIONS (user 'x');
	SET ROLE app;
	CREATE TABLE kinds (id serial PRIMARY KEY);
	INSERT INTO kinds VALUES (2);
	CREATE FUNCTION later() RETURNS int LANGUAGE sql AS 'SELECT 1';
	ALTER TABLE items ADD CONSTRAINT kind FOREIGN KEY (kind) REFERENCES kinds,
		ADD CHECK (report(id) < 100), ALTER note SET DEFAULT 'none', ALTER note SET NOT NULL;
	COMMENT ON CONSTRAINT kind ON items IS 'added later';
	ALTER TABLE keyed ADD CHECK (n <> 5), ALTER n SET DEFAULT 1;
	ALTER DOMAIN small ADD CHECK (VALUE < 10);
	SQL
cli_ok($m, "@migrate", 0, qr/verified/, 'a later run');

unlike(
	slurp_file($_->logfile),
	qr/ERROR: +function of app runs as/,
	"an owner's function has run as nobody else") for $source, $target;
cli_ok($m, 'finish --lift-fence', 0, qr/removed/, 'finish');
same_contents_ok($m, 'constraints, defaults and privileges', '--schema-only');

done_testing();
