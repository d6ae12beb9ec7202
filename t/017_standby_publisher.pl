# A physical standby as the publisher, which PostgreSQL allows from 16 on.
#
# Needs servers: 18

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/lib";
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
