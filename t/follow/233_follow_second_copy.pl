# Schema changes to a table that is being copied again, and to those around it.
# Needs servers: 15

use strict;
use warnings FATAL => 'all';

use SyncpoolTest;
use SyncpoolTest::Command;
use SyncpoolTest::Follow;
use Test::More;

my $m =
  new_migration(conf => "syncpool.defer_indexes_threshold = 0\nsyncpool.split_threshold = 64kB");
my $target = $m->{target};
my $round = 0;
plan skip_all => 'needs stop points' unless has_stop_points($target);

cli_ok($m, 'migrate', 0, qr/follows the source/, 'migrate');

for (
	[ 'during-copy', 'ALTER TABLE big ALTER u SET NOT NULL, ADD UNIQUE (u)' ],
	[ 'during-copy', 'ALTER TABLE small ADD FOREIGN KEY (id) REFERENCES big' ],
	[ 'during-copy', 'DROP INDEX big_a_idx' ],
	[ 'during-copy', 'CREATE POLICY p ON "big" USING (true)' ],
	[ 'during-copy', 'DO $$ BEGIN DROP TABLE small; END $$' ],
	[ 'during-copy', 'DROP TABLE IF EXISTS absent, big CASCADE' ],
	[ 'during-copy', 'ALTER TABLE big DROP CONSTRAINT old, ALTER a SET STATISTICS 5' ],
	[ 'during-copy', 'ALTER TABLE big DROP CONSTRAINT old, ADD CONSTRAINT new CHECK (a > 0)' ],
	[   'during-copy',
		'DELETE FROM big WHERE id < 10; ALTER TABLE big ADD b int, VALIDATE CONSTRAINT old' ],
	[ 'after-parts', 'DELETE FROM big WHERE id < 10; ALTER DOMAIN d ADD CHECK (VALUE > 1)' ])
{
	my ($point, $change) = @$_;
	my $schema = 's' . ++$round;
	my $path = "SET search_path = $schema";

	deploy($m, "CREATE SCHEMA $schema", $path, <<~'SQL');
		CREATE DOMAIN d AS int; CREATE TABLE big (id int PRIMARY KEY, a d); CREATE INDEX ON big (a);
		INSERT INTO big SELECT g, g FROM generate_series(1, 5000) g;
		ALTER TABLE big ADD CONSTRAINT old CHECK (a > 5) NOT VALID;
		CREATE TABLE small (id int REFERENCES big); INSERT INTO small VALUES (10)
		SQL
	set_stop_point($target, $point);
	deploy($m, $path, 'ALTER TABLE big ADD u uuid DEFAULT gen_random_uuid()');
	wait_stop_point($target, $point);
	deploy($m, $path, q{SET lock_timeout = '10s'}, $change, 'CREATE TABLE after ()');
	wait_sql($target, "SELECT to_regclass('$schema.after') IS NOT NULL", 't', db => 'shop');
	clear_stop_point($target, $point);
	is(await_replay($m), undef, "$point: $change");
}

cli_ok($m, 'switchover', 0, qr/writes now/, 'switchover');
same_definitions_ok($m, 'switchover');

done_testing();
