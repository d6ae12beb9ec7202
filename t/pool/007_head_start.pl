# While one worker surveys many new tables, the others start and connect

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use SyncpoolTest;
use Test::More;

my $sub = new_subscriber(conf => 'max_sync_workers_per_subscription = 3');
plan skip_all => 'needs stop points' unless has_stop_points($sub);
my $pub = new_publisher();
create_tables($pub, $sub, count => 120, rows => 3);

my $sessions = "SELECT count(*) FROM pg_stat_activity WHERE application_name ~ '^syncpool_'";

sub hold_survey
{
	subscribe_until($pub, $sub, 'before-queue');
	wait_sql($sub, "SELECT count(*) FROM syncpool.workers WHERE state = 'idle'", 2);
	return;
}

hold_survey();
is(sql($pub, $sessions), 6, 'each worker has its two connections');
is(sql($pub, 'SELECT string_agg(slot_name, $$ $$) FROM pg_replication_slots'),
	'sub', '... but no slot yet');
is(sql($sub, "SELECT count(*) FROM pg_subscription_rel WHERE srsubstate <> 'i'"),
	0, '... and no table');

unsubscribe($sub);
sql_becomes($pub, $sessions, 0, 'they go with the subscription');

hold_survey();
$pub->restart;
clear_stop_point($sub, 'before-queue');
sync_ok($pub, $sub, 'the publisher restarts before the connections are used');
unsubscribe($sub);

# Each is dismissed as soon as it has connected.
reload_settings($sub, 'syncpool.idle_timeout' => 0);
my $since = log_position($pub);
subscribe_until($pub, $sub, 'before-queue');
wait_until('two workers to connect',
	sub { log_count($pub, qr/LOG: .*IDENTIFY_SYSTEM/, $since) >= 4 });
sql_becomes($sub, 'SELECT count(*) FROM syncpool.workers', 1, 'a head start is given only once');

done_testing();
