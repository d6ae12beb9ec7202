# What was done by hand to an extension is found after ALTER EXTENSION too, and what its scripts
# did is no alteration.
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

my $m = new_migration(follow => 0);

admin($m, 'source', <<~'SQL');
	CREATE TABLE orders (id int PRIMARY KEY);
	CREATE TABLE queue (id int PRIMARY KEY);
	CREATE EXTENSION hstore VERSION '1.4';
	ALTER EXTENSION hstore ADD TABLE orders;
	BEGIN;
	ALTER EXTENSION hstore UPDATE;
	ALTER EXTENSION hstore ADD TABLE queue;
	COMMIT;

	CREATE EXTENSION citext VERSION '1.4';
	CREATE OR REPLACE FUNCTION strpos(citext, citext) RETURNS int
		IMMUTABLE STRICT PARALLEL SAFE LANGUAGE sql AS 'SELECT 42';
	ALTER EXTENSION citext UPDATE;

	CREATE SCHEMA ext;
	CREATE EXTENSION tablefunc;
	CREATE OR REPLACE FUNCTION normal_rand(int, float8, float8) RETURNS SETOF float8
		STRICT LANGUAGE sql AS 'SELECT 1';
	ALTER EXTENSION tablefunc SET SCHEMA ext;

	CREATE EXTENSION earthdistance CASCADE;
	ALTER DOMAIN earth DROP CONSTRAINT on_surface;
	CREATE OR REPLACE FUNCTION earth() RETURNS float8 IMMUTABLE PARALLEL SAFE LANGUAGE sql AS 'SELECT 3963';
	ALTER EXTENSION earthdistance SET SCHEMA ext;
	CREATE EXTENSION unaccent;
	ALTER EXTENSION unaccent DROP FUNCTION unaccent(text);
	DROP FUNCTION unaccent(text);

	ALTER DEFAULT PRIVILEGES GRANT EXECUTE ON FUNCTIONS TO pg_monitor;
	CREATE EXTENSION pg_visibility;
	ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON FUNCTIONS FROM pg_monitor;

	DROP VIEW information_schema.user_mapping_options;
	ALTER VIEW pg_stat_activity SET (security_barrier);

	SET ROLE app;
	CREATE EXTENSION tcn;
	SQL
cli_ok(
	$m, 'migrate', 2,
	qr/table public.orders on the source has been added/,
	'a table was added before an update');
admin($m, 'source', 'ALTER EXTENSION hstore DROP TABLE orders');
cli_ok($m, 'migrate', 0, qr/verified/, 'migrate');

my $output = cli_ok($m, 'switchover', 2, qr/error/, 'switchover');
is_deeply(
	[ sort $output =~ /error: ((?:alteration|extension) .*?)(?::| is | exists )/g ],
	[   'alteration of the body of function ext.earth()',
		'alteration of the body of function ext.normal_rand(integer,double precision,double precision)',
		'alteration of the body of function public.strpos(public.citext,public.citext)',
		'alteration of the parts of domain ext.earth',
		'alteration of view information_schema.user_mapping_options',
		'alteration of view pg_stat_activity',
		'extension member function public.unaccent(pg_catalog.text)',
		'extension member table public.queue' ],
	'names each change, and nothing else');
like(
	$output,
	qr/privileges of function public.pg_truncate_vis.*TO pg_monitor/,
	'a default privilege of the day');

admin($m, 'source', 'ALTER EXTENSION hstore DROP TABLE queue');
admin($m, 'target', <<~'SQL');
	ALTER EXTENSION unaccent DROP FUNCTION unaccent(text);
	DROP FUNCTION unaccent(text);
	GRANT EXECUTE ON FUNCTION pg_visibility(regclass), pg_visibility(regclass, bigint),
		pg_visibility_map(regclass), pg_visibility_map(regclass, bigint), pg_visibility_map_summary,
		pg_check_frozen, pg_check_visible, pg_truncate_visibility_map TO pg_monitor;
	SQL
cli_ok($m, 'migrate', 0, qr/verified/, 'the remedies');

my $owner = "SELECT extowner::regrole FROM pg_extension WHERE extname = 'tcn'";
is(admin($m, 'target', $owner), 'app', "an extension's owner");
admin($m, 'source', 'REASSIGN OWNED BY app TO CURRENT_USER');
cli_ok($m, 'verify', 1, qr/the owner of extension tcn/, 'is compared');
cli_ok($m, 'switchover --accept=alteration:*', 0, qr/writes now/, 'switchover');
is(admin($m, 'target', $owner), admin($m, 'source', $owner), 'and can become a superuser');

# Each extension that both servers have, as installed, and with a history.
for my $db (qw(fresh updated))
{
	my %available = map { $_ => 1 } split /\n/,
	  sql($m->{target}, 'SELECT name FROM pg_available_extensions');
	my $each = { %$m, db => $db };

	sql($m->{source}, "CREATE DATABASE $db");
	admin($each, 'source', 'CREATE SCHEMA ext');
	my $script = '';
	for (split /\n/, admin($each, 'source', <<~'SQL'))
		SELECT name, bool_and(relocatable), string_agg(version, ' ' ORDER BY length(version), version)
		FROM pg_available_extension_versions
		WHERE name !~ '^(pl|postgis|address|pglogical|pg_(cron|partman|syncpool))|_pl|test|inject|spi$'
		GROUP BY name ORDER BY name
		SQL
	{
		my ($name, $relocatable, $versions) = split /\|/;
		my ($first, @later) = split / /, $versions;

		next unless $available{$name};
		$script .= qq{CREATE EXTENSION "$name"} . ($db eq 'fresh' ? ';' : " VERSION '$first';");
		next if $db eq 'fresh';
		$script .= qq{ALTER EXTENSION "$name" UPDATE TO '$_';} for @later;
		$script .= qq{ALTER EXTENSION "$name" SET SCHEMA ext;}
		  if $relocatable eq 't' && $name ne 'cube';
	}
	admin($each, 'source', $script);
	cli_ok($each, 'migrate', 0, qr/verified/, "$db extensions: migrate");
	cli_ok($each, 'verify', 0, qr/has the same/, "$db extensions: no difference");
}

# An extension that is older than half of all transaction IDs.
my $old = new_migration();
admin($old, 'source', <<~'SQL');
	CREATE EXTENSION earthdistance CASCADE;
	CREATE SCHEMA apart;
	CREATE DOMAIN apart.positive AS int;
	ALTER DOMAIN apart.positive ADD CHECK (VALUE > 0) NOT VALID;
	CREATE DOMAIN counter AS int;
	SQL
sql($old->{source}, 'ALTER DATABASE template0 ALLOW_CONNECTIONS true');
for my $segment (1400, 2800)
{
	my $node = $old->{source};
	my $xid = $segment * 2**20;

	$node->safe_psql($_, 'VACUUM FREEZE') for qw(shop template0 template1 postgres);
	$node->stop;
	PostgreSQL::Test::Utils::system_or_bail(
		$node->installed_command('pg_resetwal'),
		'-x', $xid, '-u', $xid - 1000,
		$node->data_dir);
	PostgreSQL::Test::Utils::append_to_file(sprintf('%s/pg_xact/%04X', $node->data_dir, $segment),
		"\0" x 2**18);
	$node->start;
}
admin($old, 'source',
	"CREATE OR REPLACE FUNCTION earth() RETURNS float8 LANGUAGE sql IMMUTABLE AS 'SELECT 3963::float8'"
);
cli_ok($old, 'migrate --exclude-schema=apart', 0, qr/verified/, 'an old extension: migrate');
cli_ok($old, 'switchover', 2, qr/earth\(\)/, 'its altered function is named');

cli_ok($old, 'switchover --reverse --accept=alteration:*', 0, qr/writes now/, 'accepted');
admin($old, 'target', 'ALTER DOMAIN counter SET DEFAULT 1');
wait_sql($old->{source}, "SELECT typdefault FROM pg_type WHERE typname = 'counter'",
	1, db => 'shop');
is(admin($old, 'source', "SELECT count(*) FROM pg_constraint WHERE conname = 'positive_check'"),
	1, 'a replay does not take old rows of the catalog for its own');

done_testing();
