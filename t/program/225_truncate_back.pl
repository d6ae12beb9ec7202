# A TRUNCATE passes the way back, whatever references its table.
#
# Needs servers: 15

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use SyncpoolTest;
use SyncpoolTest::Command;
use Test::More;

my $m = new_migration();
my $fill = 'INSERT INTO places VALUES (1); INSERT INTO visits VALUES (1, 1);'
  . 'INSERT INTO notes VALUES (1); INSERT INTO cache VALUES (1);';

admin($m, 'source', <<~"SQL");
	SET ROLE app;
	CREATE TABLE places (id int PRIMARY KEY);
	CREATE TABLE visits (id int PRIMARY KEY, place int CONSTRAINT at REFERENCES places) PARTITION BY HASH (id);
	CREATE TABLE visits_0 PARTITION OF visits FOR VALUES WITH (MODULUS 1, REMAINDER 0);
	COMMENT ON CONSTRAINT at ON visits IS 'where';
	CREATE TABLE notes (visit int REFERENCES visits);
	CREATE UNLOGGED TABLE cache (place int REFERENCES places);
	$fill
	SQL
cli_ok($m, 'migrate', 0, qr/follows/, 'migrate');
unlike(cli_ok($m, 'switchover --reverse', 0, qr/follows/, 'switchover'),
	qr/TRUNCATE/, 'with no warning');

my $round = 1;
for my $sql (
	"TRUNCATE places CASCADE; $fill",
	"BEGIN; TRUNCATE cache, notes, visits, places; $fill COMMIT",
	'CREATE TABLE later (visit int REFERENCES visits, body json); TRUNCATE visits_0 CASCADE',
	'BEGIN; TRUNCATE places CASCADE; ALTER TABLE visits RENAME CONSTRAINT at TO near; COMMIT')
{
	$round++;
	admin($m, 'target', "SET ROLE app; $sql; INSERT INTO places VALUES ($round)");
	wait_sql($m->{source}, 'SELECT max(id) FROM places', $round, db => 'shop');
	cli_ok($m, 'verify', 0, qr/has the same/, $sql);
}
cli_ok($m, 'rollback', 0, qr/writes now/, 'rollback');
same_contents_ok($m, 'rollback', qw(--no-publications --no-subscriptions));

done_testing();
