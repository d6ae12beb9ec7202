# The target fails over to a standby that lacks its last commits, and state that
# we cannot believe.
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

admin($m, 'source', <<~'SQL');
	SET ROLE app;
	CREATE TABLE orders (id int PRIMARY KEY);
	CREATE TABLE letters (id int PRIMARY KEY, body xml);
	INSERT INTO letters VALUES (1, '<?xml version="1.0"?><a/>');
	CREATE PUBLICATION migrate_shop;
	COMMENT ON PUBLICATION migrate_shop IS
		'{"note": "Made by pg_syncpool, and removed by its command finish", "id": "x", "turn": "1",
		  "constraints": "ALTER ROLE app SUPERUSER"}';
	SQL
cli_ok($m, $_, 2, qr/belongs to role app/, "$_ does not adopt the owner's publication")
  for qw(migrate finish);
admin($m, 'source', 'DROP PUBLICATION migrate_shop');
cli_ok($m, 'migrate', 0, qr/verified/, 'migrate');
is( admin($m, 'target', 'SELECT body::text FROM letters'),
	'<?xml version="1.0"?><a/>',
	'with XML as it was written');

my $state =
  admin($m, 'target', "SELECT obj_description(oid, 'pg_publication') FROM pg_publication");
for my $damaged ($state =~ s/\}$//r, $state =~ s/"standby"/"asleep"/r, $state =~ s/true/"yes"/r)
{
	admin($m, 'target', "COMMENT ON PUBLICATION migrate_shop_back IS \$\$$damaged\$\$");
	cli_ok($m, 'switchover', 2, qr/state .* is damaged/, 'damaged state is a refusal');
}
admin($m, 'target', "COMMENT ON PUBLICATION migrate_shop_back IS \$\$$state\$\$");

keep_standby($m->{target});
admin($m, 'source', 'INSERT INTO orders SELECT generate_series(1, 10)');
my $end = sql($m->{source}, 'SELECT pg_current_wal_lsn()');
wait_sql($m->{source},
		"SELECT confirmed_flush_lsn >= '$end' FROM pg_replication_slots"
	  . " WHERE slot_name = 'migrate_shop'");
fail_over($m->{target});
wait_sql($m->{target}, 'SELECT count(received_lsn) = 1 FROM pg_stat_subscription');
is(admin($m, 'target', 'SELECT count(*) FROM orders'), 0, 'the rows are gone');

cli_ok($m, 'status', 0, qr/would be refused.*failed over/s, 'status says so');
cli_ok($m, 'switchover --no-verify', 2, qr/failed over/, 'no switchover without a comparison');
cli_ok($m, 'switchover --verify=changed', 2, qr/public.orders differs/, 'nor with one');
cli_ok($m, 'verify --repair', 0, qr/repairing/, 'the remedy');
cli_ok($m, 'switchover --no-verify', 0, qr/writes now/, 'switchover');
same_contents_ok($m, 'after the failover');

done_testing();
