# A physical standby as the publisher, which PostgreSQL allows from 16 on.
#
# Needs servers: 18

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use PostgreSQL::Test::Cluster;
use SyncpoolTest;
use Test::More;

my $sub = new_subscriber();
my $version = major_version($sub) >= 16 ? major_version($sub) : 18;
my @version = $version == major_version($sub) ? () : (version => $version);
plan skip_all => 'needs stop points' unless has_stop_points($sub);
plan skip_all => "needs PostgreSQL $version" if @version && !server_root($version);

my $primary = new_publisher(@version, conf => 'hot_standby_feedback = on');
my @tables = create_tables($primary, $sub, count => 6, keyless => 3);
sql($primary, 'CREATE PUBLICATION pub FOR ALL TABLES');

$primary->backup('base');
my $standby = PostgreSQL::Test::Cluster->new('standby',
	@version ? (install_path => server_root($version)) : ());
$standby->init_from_backup($primary, 'base', has_streaming => 1);
$standby->append_conf('postgresql.conf', 'bgwriter_lru_maxpages = 0');
$standby->start;

# A standby can create a slot only at such a record, which otherwise comes every 15 s.
my $pulse = open_session($primary);
$pulse->query_until(qr/started/, <<~'SQL');
	\echo started
	DO $$ BEGIN
		LOOP
			PERFORM pg_log_standby_snapshot(), pg_sleep(0.05);
			COMMIT;
		END LOOP;
	END $$;
	SQL

my $writers = start_writers($primary, \@tables, long_ms => 50);
set_stop_point($sub, 'after-copy-commit');
subscribe($standby, $sub);
wait_stop_point($sub, 'after-copy-commit');
wait_writes($writers, 100);
clear_stop_point($sub, 'after-copy-commit');
wait_ready($sub);
stop_writers($writers);
$primary->wait_for_catchup($standby, 'replay', $primary->lsn('flush'));
sync_ok($standby, $sub, 'from a standby, under writes');
unsubscribe($sub);

# The apply worker has skipped a row of a copied table.  The standby crashes, and
# opens again from before that row.  Returns whether the row arrives.
sub row_survives_crash
{
	my ($id) = @_;
	my $replayed = sub { $primary->wait_for_catchup($standby, 'replay', $primary->lsn('flush')) };

	sql($primary, 'DROP PUBLICATION IF EXISTS two; CREATE PUBLICATION two FOR TABLE t1');
	$replayed->();
	subscribe($standby, $sub, publication => '"two"');
	wait_ready($sub);
	sql($primary, 'ALTER PUBLICATION two ADD TABLE t2');
	$replayed->();
	set_stop_point($sub, 'after-copy-commit');
	sql($sub, 'ALTER SUBSCRIPTION sub REFRESH PUBLICATION');
	wait_stop_point($sub, 'after-copy-commit');

	sql($primary, 'CHECKPOINT');
	$replayed->();
	sql($standby, 'CHECKPOINT');
	sql($primary, "INSERT INTO t$_ (id) VALUES ($id)") for 3, 2, 1;
	wait_sql($sub, "SELECT count(*) FROM t1 WHERE id = $id", '1');

	$standby->stop('immediate');
	$standby->append_conf('postgresql.auto.conf', "recovery_min_apply_delay = '1h'");
	$standby->start;
	clear_stop_point($sub, 'after-copy-commit');
	wait_sql($sub, <<~'SQL');
		SELECT waiting_for ~ 'publisher to reach' OR NOT EXISTS
			(SELECT FROM pg_subscription_rel WHERE srsubstate = 'f')
		FROM syncpool.progress
		SQL
	reload_settings($standby, recovery_min_apply_delay => 0);
	wait_ready($sub);
	$replayed->();
	wait_caught_up($standby);

	my $found = sql($sub, "SELECT count(*) FROM t2 WHERE id = $id");
	unsubscribe($sub);
	return $found;
}

is(row_survives_crash(-2), 1, 'a standby that replays again after a crash is waited for');
set_stop_point($sub, 'publisher-ahead', 'off');
is(row_survives_crash(-3), 0, '... or else a row is lost');
clear_stop_point($sub, 'publisher-ahead');

set_stop_point($sub, 'after-copy-commit');
subscribe($standby, $sub);
wait_stop_point($sub, 'after-copy-commit');
sql($primary, "UPDATE $_ SET n = n + 1") for @tables;
$primary->wait_for_catchup($standby, 'replay', $primary->lsn('flush'));

$standby->promote;
sql($standby, join('', map { "INSERT INTO $_ (id) VALUES (-1);" } @tables));
clear_stop_point($sub, 'after-copy-commit');
sync_ok($standby, $sub, 'from a standby that is promoted during the sync');

sql($primary, "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE query ^@ 'DO'");
$pulse->quit;

done_testing();
