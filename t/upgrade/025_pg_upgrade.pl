# pg_upgrade of a subscriber that is in the middle of a sync.
#
# Needs servers: 15 16
# Slow

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use PostgreSQL::Test::Utils;
use SyncpoolTest;
use Test::More;

my $pub = new_publisher();
my $own_version = major_version($pub);

# From 17 on pg_upgrade keeps the tables' states, if each is INIT or READY.
sub upgrade_from
{
	my ($version) = @_;
	my $name = "from $version";
	my @initdb = (initdb => ['--data-checksums']);

	my $old = new_subscriber(
		name => "old$version",
		version => $version == $own_version ? undef : $version,
		@initdb);
	my $new = new_subscriber(name => "new$version", start => 0, @initdb);
	plan skip_all => 'needs stop points' unless has_stop_points($old);

	my @tables = create_tables($pub, $old, count => 2, keyless => 1, prefix => "v${version}_");
	sql($pub, "CREATE PUBLICATION p$version FOR TABLE $tables[0]");
	subscribe($pub, $old, publication => "p$version");
	wait_ready($old);
	no_leftovers_ok($pub, $old, "$name, first table");

	set_stop_point($old, $version >= 17 ? 'during-survey' : 'before-cutover');
	sql($pub, "ALTER PUBLICATION p$version ADD TABLE $tables[1]");
	sql($old, 'ALTER SUBSCRIPTION sub REFRESH PUBLICATION');
	wait_stop_point($old, $version >= 17 ? 'during-survey' : 'before-cutover');
	my $records = sql($old, 'SELECT count(*) FROM syncpool.table_catalog');

	# 15.20 keeps a version of each column among its options.  The pg_dump of 18.6 was
	# released before it and dumps that like the user's own option, which no server
	# accepts: pg_upgrade between the two fails on any table unless these are removed.
	sql($old, <<~'SQL') if $version != $own_version;
		UPDATE pg_attribute
		SET attoptions = (SELECT array_agg(o) FROM unnest(attoptions) o WHERE o !~ '^pg_attver=')
		WHERE attrelid >= 16384 AND attoptions IS NOT NULL
		SQL
	$old->stop;

	# Before 17 core's apply worker runs during pg_upgrade, and moves its own slot.
	my $slots = <<~'SQL';
		SELECT slot_name, confirmed_flush_lsn FROM pg_replication_slots
		WHERE slot_name <> 'sub' ORDER BY 1
		SQL
	wait_sql($pub, "SELECT count(*) FROM pg_stat_activity WHERE application_name ~ '^syncpool'",
		'0');
	my $since = log_position($pub);
	my $old_slots = sql($pub, $slots);
	sql($pub, "UPDATE $_ SET n = n + 1") for @tables;

	chdir $new->basedir or die "could not change directory: $!";
	command_ok(
		[   'pg_upgrade', '--no-sync',
			'--old-datadir' => $old->data_dir,
			'--new-datadir' => $new->data_dir,
			'--old-bindir' => $old->config_data('--bindir'),
			'--new-bindir' => $new->config_data('--bindir'),
			'--socketdir' => $new->host,
			'--old-port' => $old->port,
			'--new-port' => $new->port ],
		"$name: pg_upgrade succeeds");
	unlike(slurp_file($pub->logfile, $since), qr/syncpool_/, "$name: the pool did nothing in it");

	$new->start;
	ok(sql($new, "SELECT count(*) >= $records FROM syncpool.table_catalog") eq 't',
		"$name: the old records came along");
	sql($new,
			'TRUNCATE '
		  . join(', ', @tables)
		  . '; ALTER SUBSCRIPTION sub ENABLE; '
		  . 'ALTER SUBSCRIPTION sub REFRESH PUBLICATION')
	  if $version < 17;
	wait_ready($new);
	tables_equal_ok($pub, $new, $name);
	core_sync_unused_ok($new, $name);

	sql($new, 'DROP SUBSCRIPTION sub');
	is(sql($pub, $slots), $old_slots, "$name: only the old cluster's slots remain, unmoved");
	sql($pub, 'SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots');
	$new->stop;
	return;
}

upgrade_from($own_version);
upgrade_from($_) for grep { $_ < $own_version && server_root($_) } 15, 16;

done_testing();
