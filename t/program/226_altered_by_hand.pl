# What a DBA has done by hand to an extension, to the system's objects or to the stream is
# refused by name.
#
# Needs servers: 15
# Slow

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use SyncpoolTest;
use SyncpoolTest::Command;
use Test::More;

my $m = new_migration(follow => 0, conf => 'wal_retrieve_retry_interval = 100ms');
plan skip_all => 'needs stop points' unless has_stop_points($m->{target});

admin($m, 'source', <<~'SQL');
	CREATE EXTENSION unaccent;
	CREATE EXTENSION pg_trgm;
	CREATE EXTENSION pg_buffercache;
	CREATE TABLE orders (id int PRIMARY KEY, n int);
	INSERT INTO orders VALUES (1, 0);
	GRANT EXECUTE ON FUNCTION unaccent(text), pg_buffercache_pages, pg_read_file(text) TO app;
	GRANT EXECUTE ON FUNCTION pg_reload_conf TO app;
	REVOKE EXECUTE ON FUNCTION pg_reload_conf FROM app;
	ALTER FUNCTION show_trgm OWNER TO app;
	BEGIN;
	CREATE EXTENSION dict_int;
	ALTER TEXT SEARCH DICTIONARY intdict (maxlen = 4);
	COMMIT;
	SQL
cli_ok($m, 'migrate', 0, qr/verified/, 'migrate');
cli_ok($m, 'verify', 1, qr/intdict.*maxlen = 4/, 'altered as it was installed');
admin($m, 'target', 'ALTER TEXT SEARCH DICTIONARY intdict (maxlen = 4)');
cli_ok($m, 'verify', 0, qr/has the same/, 'neither a grant nor an owner is an alteration');

my %alterations = (
	'function public.similarity(' => 'ALTER FUNCTION similarity(text, text) LEAKPROOF',
	'function public.unaccent(' => 'ALTER FUNCTION unaccent(text) IMMUTABLE',
	'body of function public.show_limit(' =>
	  'CREATE OR REPLACE FUNCTION show_limit() RETURNS real STABLE STRICT RETURN 1',
	'function pg_catalog.textlike(' => 'ALTER FUNCTION textlike LEAKPROOF',
	'rule "_RETURN" on pg_catalog.pg_group' =>
	  "CREATE OR REPLACE VIEW pg_catalog.pg_group AS SELECT name 'x' groname, oid '1' grosysid, '{}'::oid[] grolist",
	'cast (integer AS boolean)' =>
	  "UPDATE pg_cast SET castcontext = 'a' WHERE (castsource, casttarget) = (23, 16)",
	'configuration pg_catalog.english' =>
	  'ALTER TEXT SEARCH CONFIGURATION english ALTER MAPPING FOR word WITH unaccent, english_stem',
	'configuration pg_catalog.german' =>
	  'ALTER TEXT SEARCH CONFIGURATION german DROP MAPPING FOR url',
	'dictionary pg_catalog.french_stem' => 'ALTER TEXT SEARCH DICTIONARY french_stem (stopwords)',
	'rule mute on public.pg_buffercache' =>
	  'CREATE RULE mute AS ON INSERT TO pg_buffercache DO INSTEAD NOTHING');
my $alter = join ';', map { $alterations{$_} } sort keys %alterations;

admin($m, 'source', $alter);
my $output = cli_ok($m, 'switchover', 2, qr/Make the target agree/, 'alterations');
like($output, qr/alteration of [a-z ]*\Q$_\E/, $_) for sort keys %alterations;
admin($m, 'target', $alter);
cli_ok($m, 'verify', 0, qr/has the same/, 'the remedy');

# A transaction that the target rejects is passed over, with no change of the subscription.
my %skips = (
	source => "pg_replication_slot_advance('migrate_shop', '%s')",
	target => "pg_replication_origin_advance((SELECT 'pg_' || oid FROM pg_subscription), '%s')");
admin($m, 'source', 'CREATE TABLE strict (n int)');
cli_ok($m, 'migrate', 0, qr/verified/, 'a second table');
admin($m, 'target', 'ALTER TABLE strict ADD CHECK (n > 0)');
cli_ok($m, 'verify --accept=constraint:*', 0, qr/has the same/, 'which is stricter on the target');
for my $side (sort keys %skips)
{
	admin($m, 'source',
		'BEGIN; INSERT INTO strict VALUES (0); UPDATE orders SET n = n + 1; COMMIT');
	admin($m, 'source', 'DELETE FROM strict');
	my $skip = sprintf $skips{$side}, admin($m, 'source', 'SELECT pg_current_wal_lsn()');

	wait_until("an advance on the $side",
		sub { !sql_error($m->{$side}, "BEGIN READ WRITE; SELECT $skip; COMMIT", db => 'shop') });
	wait_until('replication to go on', sub { (cli($m, 'status'))[1] =~ /would be accepted/ });
	cli_ok($m, 'switchover --verify=changed', 2, qr/orders differs/, "an advance on the $side");
	cli_ok($m, 'verify --repair', 0, qr/repairing/, 'mended');
}

# The stream has a regclass by its name.
admin($m, 'source', 'CREATE TABLE jobs (rel regclass)');
cli_ok($m, 'migrate', 0, qr/verified/, 'a regclass');
admin($m, 'source', <<~'SQL');
	ALTER TABLE strict RENAME TO earlier;
	CREATE TABLE strict (n int);
	INSERT INTO jobs VALUES ('strict');
	SQL
wait_sql($m->{target}, 'SELECT count(*) FROM jobs', 1, db => 'shop');
admin($m, 'target', 'ALTER TABLE strict RENAME TO earlier');
cli_ok($m, 'migrate --no-verify', 0, qr/copied/, 'a table is rotated later on the target');
cli_ok($m, 'switchover --verify=changed', 2, qr/jobs differs/, 'which changes a regclass');
cli_ok($m, 'verify --repair', 0, qr/repairing/, 'mended');

my @clauses = ('PUBLICATION inserts WITH (refresh = false)', '(binary = true)');
push @clauses, '(origin = none)' if $m->{target}->pg_version >= 16;
admin($m, $_, "CREATE PUBLICATION inserts FOR TABLE orders, strict WITH (publish = 'insert')")
  for qw(source target);
for my $clause (@clauses)
{
	admin($m, 'target', "ALTER SUBSCRIPTION migrate_shop SET $clause");
	my ($remedy) =
	  cli_ok($m, 'switchover', 2, qr/may miss changes/, $clause) =~ /Run (ALTER SUB.*) there/;
	admin($m, 'target', $remedy);
}
wait_until('replication to go on', sub { (cli($m, 'status'))[1] =~ /would be accepted/ });

# The hook may do to the old server what it likes.
my $psql = $m->{source}->installed_command('psql');
my $lock_out = sprintf '%s -d "%s" -c "ALTER ROLE app NOLOGIN"', $psql, $m->{source}->connstr;
is((cli($m, 'switchover', '--reverse', "--after-switch=$lock_out"))[0], 0, 'a hook changes a role');
admin($m, 'source', 'ALTER ROLE app LOGIN');

# From 16 on, a role's creator becomes a member that may only administer it.
admin($m, 'target', 'ALTER ROLE app CREATEROLE; SET ROLE app; CREATE ROLE tenant');

my $process = suspend_cli($m, 'before-commit', 'rollback');
admin($m, 'target', 'GRANT SELECT ON orders TO app');
$process->{harness}->signal('CONT');
like(
	join(' ', finish_cli($process)),
	qr/\A1 .*privileges of table public.orders.*has moved/s,
	'DDL as the other server opens');

done_testing();
