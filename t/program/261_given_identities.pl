# finish takes back the replica identities that the migration has given, but not one that the
# application has chosen or come to need.  A later migrate can bring a key.
#
# Needs servers: 14

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use SyncpoolTest;
use SyncpoolTest::Command;
use Test::More;

my $identities = q{SELECT string_agg(relname, ', ' ORDER BY relname COLLATE "C") FROM pg_class
	WHERE relreplident = 'f'};
my $tables = <<~'SQL';
	SET ROLE app;
	CREATE TABLE chosen (a int);
	CREATE TABLE "Order Items" (a int);
	CREATE TABLE plain (a int);
	CREATE TABLE appended (a int);
	CREATE TABLE needed (a int) PARTITION BY LIST (a);
	CREATE TABLE needed_0 PARTITION OF needed DEFAULT;
	CREATE TABLE keyed (a int) PARTITION BY LIST (a);
	CREATE TABLE keyed_0 PARTITION OF keyed DEFAULT;
	INSERT INTO needed VALUES (1);
	INSERT INTO keyed VALUES (1);
	RESET ROLE;
	CREATE PUBLICATION earlier FOR TABLE appended;
	SQL

for my $follow (1, 0)
{
	my $m = new_migration(follow => $follow, version => server_root(14) && 14);
	my $full = 'needed_0';

	admin($m, 'source', $tables);
	cli_ok($m, 'migrate', 0, qr/verified/, 'migrate');
	if ($follow)
	{
		admin($m, 'source', <<~'SQL');
			ALTER TABLE public.chosen ADD b int, REPLICA IDENTITY FULL;
			ALTER TABLE plain ADD b int; ALTER TABLE ONLY "Order Items" REPLICA IDENTITY FULL;
			SQL
		$full = "Order Items, chosen, $full";
	}
	admin($m, 'source', <<~'SQL');
		CREATE PUBLICATION later FOR TABLE needed, keyed;
		ALTER TABLE keyed ADD PRIMARY KEY (a);
		SQL
	cli_ok($m, 'migrate', 0, qr/verified/, 'a key on a column that was nullable');
	cli_ok($m, 'switchover', 0, qr/writes now/, 'switchover');
	cli_ok($m, 'finish', 0, qr/removed/, 'finish');

	is(admin($m, $_, $identities), $full, "the $_ keeps only these") for qw(source target);
	is(admin($m, 'target', 'UPDATE needed SET a = 2 RETURNING a'), 2, 'the update works');
}

done_testing();
