# The pool gives way when replication origins are short

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use SyncpoolTest;
use Test::More;

my $pub = new_publisher();
my $sub = new_subscriber(start => 0, conf => 'max_sync_workers_per_subscription = 2');
my $max_origins =
  major_version($sub) >= 18 ? 'max_active_replication_origins' : 'max_replication_slots';
$sub->append_conf('postgresql.conf', "$max_origins = 3");
$sub->start;
sql($sub, 'CREATE EXTENSION pg_syncpool');
plan skip_all => 'needs stop points' unless has_stop_points($sub);

my @first = create_tables($pub, $sub, count => 8, keyless => 2);
my @second = create_tables($pub, $sub, prefix => 'u', count => 2);
sql($pub, 'CREATE PUBLICATION pub FOR TABLE ' . join(', ', @first));
sql($pub, 'CREATE PUBLICATION other FOR TABLE ' . join(', ', @second));

# The workers are held while they copy, and then with tables that need their slots.
for my $point ('after-snapshot', 'after-copy-commit')
{
	my $since = log_position($sub);

	set_stop_point($sub, $point);
	subscribe($pub, $sub, with => 'disable_on_error');
	wait_stop_point($sub, $point) for 1, 2;
	wait_sql($sub, 'SELECT count(*) FROM pg_replication_origin_status', 3);

	subscribe($pub, $sub, name => 'other', publication => 'other', with => 'disable_on_error');
	wait_caught_up($pub, name => 'other');
	unlike(table_states($sub), qr/[sr]/, "$point: a second apply worker starts meanwhile");
	is(log_count($sub, qr/could not find free replication state slot/, $since),
		0, "$point: at its first attempt");
	sql_becomes($sub,
		"SELECT waiting_for ~ '$max_origins' FROM syncpool.progress WHERE subname = 'other'",
		't', "$point: its tables are said to wait for an origin");

	change_rows($pub, @first, @second);
	clear_stop_point($sub, $point);
	wait_ready($sub, name => 'other');
	sync_ok($pub, $sub, "$point: first subscription");
	tables_equal_ok($pub, $sub, "$point: second subscription", name => 'other');
	unsubscribe($sub, name => $_) for 'sub', 'other';
}

done_testing();
