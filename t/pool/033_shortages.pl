# Running out of slots, walsenders, origins and lock table space

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use SyncpoolTest;
use Test::More;

my $pub = new_publisher(conf => "max_replication_slots = 3\nmax_wal_senders = 3");
my $sub = new_subscriber(start => 0, conf => <<~'CONF');
	autovacuum = off
	max_connections = 10
	max_wal_senders = 0
	max_locks_per_transaction = 16
	CONF
my $max_origins =
  major_version($sub) >= 18 ? 'max_active_replication_origins' : 'max_replication_slots';
$sub->append_conf('postgresql.conf', "$max_origins = 3");
$sub->start;
sql($sub, 'CREATE EXTENSION pg_syncpool');

my @tables = create_tables($pub, $sub, count => 6, keyless => 2);

# Takes all the room that the pool could use, and then gives it room for one of
# its two workers.  A shortage must not disable the subscription.
sub check_shortage
{
	my ($what, $setting, $take, $give_back) = @_;
	my $since = log_position($sub);

	reload_settings($sub, max_sync_workers_per_subscription => 0);
	subscribe($pub, $sub, with => 'disable_on_error');
	wait_caught_up($pub);
	$take->($_) for 1, 2;
	reload_settings($sub, max_sync_workers_per_subscription => 2);

	wait_sql($sub, "SELECT waiting_for ~ '$setting' FROM syncpool.progress");
	ok( log_count($sub, qr/(?:ERROR|HINT): .*$setting/, $since),
		"out of $what: the log and syncpool.progress name $setting");
	unlike(table_states($sub), qr/[sr]/, "out of $what: no table is synced");

	change_rows($pub, @tables);
	$give_back->(1);
	sync_ok($pub, $sub, "out of $what, then room for one worker");
	$give_back->(2);
	unsubscribe($sub);
	return;
}

check_shortage(
	'slots', 'max_replication_slots',
	sub { sql($pub, "SELECT pg_create_physical_replication_slot('other$_[0]')") },
	sub { sql($pub, "SELECT pg_drop_replication_slot('other$_[0]')") });

my %senders;
check_shortage(
	'walsenders',
	'max_wal_senders',
	sub {
		wait_sql($pub, "SELECT count(*) FROM pg_stat_replication", $_[0]);
		$senders{ $_[0] } = $pub->background_psql('postgres', replication => 'database');
	},
	sub { $senders{ $_[0] }->quit });

check_shortage(
	'origins',
	$max_origins,
	sub {
		sql($sub, <<~"SQL");
			SELECT pg_replication_origin_create('other$_[0]');
			SELECT pg_replication_origin_advance('other$_[0]', '0/1')
			SQL
	},
	sub { sql($sub, "SELECT pg_replication_origin_drop('other$_[0]')") });

{
	my $since = log_position($sub);
	my $hog = open_session($sub);

	create_tables($pub, $sub, prefix => 'more', count => 150, rows => 5);
	reload_settings($sub, max_sync_workers_per_subscription => 0);
	subscribe($pub, $sub, with => 'disable_on_error');

	# Leaves room for a few tables' locks, but not for a batch's.
	$hog->query_safe(<<~'SQL');
		SET client_min_messages = error;
		DO $$
		DECLARE
			taken int := 0;
		BEGIN
			LOOP
				PERFORM pg_advisory_lock(taken + 1);
				taken := taken + 1;
			END LOOP;
		EXCEPTION WHEN out_of_memory THEN
			FOR i IN 1 .. 40 LOOP
				PERFORM pg_advisory_unlock(i);
			END LOOP;
		END $$
		SQL
	reload_settings($sub, max_sync_workers_per_subscription => 1);

	wait_ready($sub);
	ok(log_count($sub, qr/HINT: .*max_locks_per_transaction/, $since),
		'out of lock table space: the log names the setting, and smaller batches get through');
	$hog->quit;
	sync_ok($pub, $sub, 'out of lock table space');
}

done_testing();
