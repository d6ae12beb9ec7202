# A subscription's own number of workers

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use SyncpoolTest;
use Test::More;

# With that threshold, each table is a batch of its own.
my $sub = new_subscriber(conf => <<~'CONF');
	max_sync_workers_per_subscription = 0
	syncpool.max_workers = 4
	syncpool.split_threshold = 0
	CONF
plan skip_all => 'needs stop points' unless has_stop_points($sub);
my $pub = new_publisher();
create_tables($pub, $sub, count => 6, rows => 3);

my $busy = "SELECT count(*) FROM syncpool.workers WHERE state <> 'idle'";
my $held_back = "SELECT count(*) FROM syncpool.check('sub') WHERE problem ~ 'no workers'";
my $records = 'SELECT count(*) FROM syncpool.workers_catalog';

set_stop_point($sub, 'after-snapshot');
subscribe($pub, $sub);
is(sql($sub, $held_back), 1, 'the setting holds the subscription back');

sql($sub, "BEGIN; SELECT syncpool.set_workers('sub', 2); ROLLBACK");
is(sql($sub, $records), 0, 'a call that is rolled back leaves nothing');

sql($sub, "SELECT syncpool.set_workers('sub', 1)");
sql_becomes($sub, $busy, 1, 'its own number overrides the setting');
is(sql($sub, $held_back), 0, '... for check() too');
is(sql($sub, "SELECT count(*) FROM syncpool.progress WHERE waiting_for ~ 'raised'"),
	0, '... and for the views');

sql($sub, "SELECT syncpool.set_workers('sub', 3)");
sql_becomes($sub, $busy, 3, 'it can be raised during the sync');

reload_settings($sub, max_sync_workers_per_subscription => 4);
$sub->stop('immediate');
$sub->start;
set_stop_point($sub, 'after-snapshot');
sql_becomes($sub, $busy, 3, 'it survives a crash');
is(sql($sub, 'SELECT count(*) FROM syncpool.workers'), 3, '... and bounds a higher setting');

sql($sub, "SELECT syncpool.set_workers('sub', NULL)");
sql_becomes($sub, $busy, 4, 'null goes back to the setting');
clear_stop_point($sub, 'after-snapshot');
sync_ok($pub, $sub, 'the sync');

sql($sub, 'CREATE ROLE stranger; GRANT USAGE ON SCHEMA syncpool TO stranger');
for my $case (
	[ "SELECT syncpool.set_workers('sub', 0)", qr/must be at least 1/ ],
	[ "SELECT syncpool.set_workers('sub', 5)", qr/the pool has only 4/ ],
	[ "BEGIN; SET LOCAL ROLE stranger; SELECT syncpool.set_workers('sub', 1)", qr/must be owner/ ])
{
	like(($sub->psql('postgres', $case->[0]))[2], $case->[1], "refused: $case->[0]");
}

sql($sub, "SELECT syncpool.set_workers('sub', 2)");
unsubscribe($sub);
is(sql($sub, $records), 0, 'the number goes with the subscription');

done_testing();
