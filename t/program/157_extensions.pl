# PostGIS, pg_cron and pg_partman, as Debian packages them.
#
# Needs extensions
# Slow

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use PostgreSQL::Test::Utils;
use SyncpoolTest;
use SyncpoolTest::Command;
use Test::More;

my $m = new_migration(version => undef);
my ($source, $target) = @$m{qw(source target)};

plan skip_all => 'needs the extensions'
  if sql($source,
	"SELECT count(*) FROM pg_available_extensions WHERE name ~ '^(postgis|pg_cron|pg_partman)\$'")
  < 3;

sub load_cron
{
	my ($node, @others) = @_;

	$node->append_conf('postgresql.conf',
			"shared_preload_libraries = '"
		  . join(',', @others, 'pg_cron')
		  . "'\ncron.database_name = shop");
	return $node->restart;
}

load_cron($source);
admin($m, 'source', <<~'SQL');
	CREATE EXTENSION pg_cron VERSION '1.2';
	SELECT cron.schedule('0 0 1 1 *', 'SELECT 1');
	CREATE SCHEMA partman;
	CREATE EXTENSION pg_partman SCHEMA partman;
	GRANT USAGE ON SCHEMA partman TO app;
	ALTER TABLE partman.part_config OWNER TO app;
	CREATE TABLE readings (id int NOT NULL) PARTITION BY RANGE (id);
	SELECT partman.create_parent('public.readings', 'id', 'native', '10');
	CREATE EXTENSION postgis;
	INSERT INTO spatial_ref_sys SELECT 990001, 'own', 990001, srtext, proj4text
	FROM spatial_ref_sys WHERE srid = 3857;
	CREATE TABLE places (id int PRIMARY KEY, g geometry(Point, 4326));
	CREATE INDEX ON places USING gist (ST_Transform(g, 990001));
	INSERT INTO places VALUES (1, 'SRID=4326;POINT(10 50)');
	SQL

cli_ok(
	$m, 'migrate', 2,
	qr/"pg_cron" cannot be created in database "shop"/,
	'pg_cron is not loaded');
load_cron($target, 'pg_syncpool');

# As another version of the extension would have it.
admin($m, 'source', 'ALTER TABLE partman.part_config ADD COLUMN obsolete int');
my $output = cli_ok(
	$m, 'migrate', 2,
	qr/column "obsolete" of table "partman.part_config" does not exist on the target/,
	"an extension's table with other columns");
unlike($output, qr/error: .*cron/, 'pg_cron is accepted, though the database does not exist');
my ($option) = $output =~ /(--exclude-table-data=\S+)\./;
cli_ok(
	$m, 'check ' . $option =~ s/'//gr,
	2,
	qr/part_config_sub" has a foreign key/,
	'its dependents');
cli_ok(
	$m, 'check --exclude-table-data=partman.part_config*',
	0,
	qr/can be migrated/,
	'the hint works');
admin($m, 'source', 'ALTER TABLE partman.part_config DROP COLUMN obsolete');

cli_ok($m, 'migrate', 0, qr/copied and verified/, "an index that needs the user's spatial_ref_sys");

is(admin($m, 'target', 'SET ROLE app; SELECT count(*) FROM partman.part_config'),
	1, "an extension's table has its owner");

for my $drop ('DROP CONSTRAINT positive_premake_check', 'ALTER retention_keep_table DROP DEFAULT')
{
	admin($m, 'target', "ALTER TABLE partman.part_config $drop");
	cli_ok($m, 'verify', 1, qr/the parts of table partman.part_config/, $drop);
	admin($m, 'source', "ALTER TABLE partman.part_config $drop");
	wait_until('both to agree', sub { (cli($m, 'verify'))[1] !~ /part_config/ });
}

admin($m, 'target', 'ALTER TABLE partman.part_config ADD COLUMN novel int');
cli_ok(
	$m, 'switchover --reverse',
	2,
	qr/column "novel" of table "partman.part_config" does not exist on the source/,
	'no way back is promised that rollback would refuse');
admin($m, 'target', 'ALTER TABLE partman.part_config DROP COLUMN novel');

$output = cli_ok(
	$m, 'switchover --reverse',
	2,
	qr/column "jobname" of table "cron.job" does not exist on the source/,
	'nor to an earlier version of an extension');
admin($m, 'source',
	'ALTER EXTENSION ' . ($output =~ /Bring extension (\S+) to the same version/)[0] . ' UPDATE');

my $protect = <<~'SQL';
	ALTER TABLE spatial_ref_sys ENABLE ROW LEVEL SECURITY;
	CREATE POLICY own ON spatial_ref_sys USING (srid > 0);
	CREATE INDEX by_name ON spatial_ref_sys (auth_name);
	SQL
admin($m, 'target', $protect);
cli_ok(
	$m, 'switchover', 2,
	qr/alteration of index.*by_name.*alteration of policy own.*ENABLE ROW LEVEL/s,
	"what was added to an extension's table");
admin($m, 'source', $protect);
cli_ok($m, 'switchover --reverse', 0, qr/writes now/, 'switchover');
admin($m, 'target', "INSERT INTO places VALUES (2, 'SRID=4326;POINT(11 51)')");
is( admin($m, 'target', 'SELECT count(*) FROM cron.job; SELECT count(*) FROM partman.part_config'),
	"1\n1",
	'the target has the configuration');
admin($m, 'target', 'CREATE EXTENSION address_standardizer_data_us');
wait_sql($m->{source}, "SELECT to_regclass('us_lex')", 'us_lex', db => 'shop');
like(
	sql_error($m->{source}, 'BEGIN READ WRITE; DELETE FROM us_lex', db => 'shop'),
	qr/has closed this database/,
	"a new extension's table is guarded");
cli_ok($m, 'rollback', 0, qr/writes now/, 'rollback');
same_contents_ok($m, 'there and back');

done_testing();
