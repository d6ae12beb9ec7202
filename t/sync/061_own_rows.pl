# Starting a table over removes the pool's rows, and nothing that a local session wrote

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use SyncpoolTest;
use Test::More;

my $sub = new_subscriber(conf => <<~'CONF');
	max_sync_workers_per_subscription = 1
	syncpool.auto_analyze = off
	syncpool.idle_timeout = 100ms
	CONF
plan skip_all => 'needs stop points' unless has_stop_points($sub);
my $pub = new_publisher();

my $big = "(SELECT string_agg(md5(g::text), '') FROM generate_series(1, 500) g)";
my $missed_delete = <<~'SQL';
	SELECT pubname FROM pg_publication_tables WHERE tablename = '#' \gset
	ALTER PUBLICATION :pubname DROP TABLE #; INSERT INTO # VALUES (500);
	ALTER PUBLICATION :pubname ADD TABLE #; DELETE FROM # WHERE id = 500
	SQL
my %twins = (
	key => '',
	remote_first => 'ALTER TABLE # REPLICA IDENTITY FULL',
	before => 'ALTER TABLE # DROP here');

# In order: "before" runs here before the sync, "local" here after the copy, and "remote" on the
# publisher for catch-up, and "later" here after that.  Then the slot is lost.  "kept" is a condition
# on one row that must survive, and "stops" the reason for which the table is to fail.
my @cases = (
	{ what => 'no local write', remote => 'UPDATE # SET n = 0; DELETE FROM # WHERE id = 3' },
	{   what => 'a row from before the sync',
		before => 'INSERT INTO # VALUES (-1); UPDATE # SET n = 1',
		remote => 'UPDATE # SET n = 0',
		kept => 'id = -1' },
	{   what => 'an insert and a delete',
		local => 'INSERT INTO # VALUES (-1); DELETE FROM # WHERE id = 1',
		kept => 'id = -1' },
	{   what => 'an insert into a table without a key',
		key => '',
		local => 'INSERT INTO # VALUES (-1)',
		remote => 'INSERT INTO # VALUES (0)',
		kept => 'id = -1' },
	{   what => 'an insert and VACUUM FULL',
		local => 'INSERT INTO # VALUES (-1); VACUUM (FULL, FREEZE) #',
		kept => 'id = -1' },
	{   what => 'a subscriber-only column filled in',
		local => "UPDATE # SET here = 'mine' WHERE id = 1",
		kept => "here = 'mine'",
		stops => 'a local session has updated rows' },
	{   what => '... and the row updated by catch-up',
		local => "UPDATE # SET here = 'mine' WHERE id = 1",
		remote => 'UPDATE # SET n = 0',
		kept => "here = 'mine'",
		stops => 'its column "here" may hold values' },
	{   what => '... and the column then added on the publisher',
		local => "UPDATE # SET here = 'mine' WHERE id = 1",
		remote => 'UPDATE # SET n = 0; ALTER TABLE # ADD here text',
		kept => "here = 'mine'",
		stops => 'its column "here" may hold values' },
	{   what => 'a column that the publisher drops after catch-up has filled it',
		remote => "UPDATE # SET note = 'theirs'; ALTER TABLE # DROP note" },
	{   what => 'a large value that catch-up leaves unchanged',
		remote_first => "UPDATE # SET note = $big WHERE id = 1",
		local => "UPDATE # SET note = 'mine' || $big WHERE id = 1",
		remote => 'UPDATE # SET n = 0',
		kept => "note ~ '^mine'",
		stops => 'its column "note" may hold values' },
	{   what => 'a rewrite, after which all rows look local',
		key => '',
		local => 'INSERT INTO # VALUES (-1); ALTER TABLE # ALTER n TYPE bigint',
		kept => 'id = -1',
		stops => 'the table has been rewritten' },
	{   what => 'an insert and a delete after a TRUNCATE from the stream',
		remote => 'TRUNCATE #; INSERT INTO # VALUES (1), (2)',
		later => 'INSERT INTO # VALUES (-1); DELETE FROM # WHERE id = 1',
		kept => 'id = -1' },
	{   what => 'a row from before the sync, and a delete from the stream that finds no row',
		before => 'INSERT INTO # VALUES (-1)',
		remote => $missed_delete,
		kept => 'id = -1' },
	{   what => 'such a delete in a table without a key',
		%twins,
		remote => $missed_delete },
	{   what => 'a local row that equals one that catch-up updates',
		%twins,
		local => 'INSERT INTO # VALUES (1, 0); DELETE FROM # WHERE id = 2',
		remote => 'UPDATE # SET n = 0 WHERE id = 1; UPDATE # SET n = 5 WHERE id = 1',
		kept => 'id = 1 AND n = 0' },
	{   what => '... or deletes',
		%twins,
		local => 'INSERT INTO # VALUES (1, 1); DELETE FROM # WHERE id = 2',
		remote => 'DELETE FROM # WHERE id = 1',
		kept => 'id = 1 AND n = 1' },
	{   what => 'a local row that catch-up takes for one that it has missed',
		%twins,
		local => 'INSERT INTO # VALUES (500)',
		remote => $missed_delete =~ s/DELETE FROM #/UPDATE # SET n = 1/r,
		kept => 'id = 500',
		stops => 'it cannot tell its own rows from equal ones' });

my $count = 0;

sub on
{
	my ($node, $case, $sql) = @_;
	return defined $sql ? sql($node, $sql =~ s/#/$case->{table}/gr) : undef;
}

sub sync_and_lose_slot
{
	my (@chosen) = @_;

	for my $case (@chosen)
	{
		my $key = $case->{key} // 'PRIMARY KEY';

		$case->{table} = 't' . ++$count;
		on($sub, $case, "CREATE TABLE # (id int $key, n int, note text, here text DEFAULT 'none')");
		on($pub, $case, <<~"SQL");
			CREATE TABLE # (id int $key, n int, note text);
			INSERT INTO # SELECT g, g FROM generate_series(1, 40) g
			SQL
		on($pub, $case, $case->{remote_first});
		on($sub, $case, $case->{before});
	}
	sql($pub, "CREATE PUBLICATION pub$count FOR TABLE " . join ', ', map { $_->{table} } @chosen);

	hold_at($pub, $sub, 'after-copy-commit', undef, publication => "pub$count");
	on($sub, $_, $_->{local}), on($pub, $_, $_->{remote}) for @chosen;
	set_stop_point($sub, 'before-cutover');
	clear_stop_point($sub, 'after-copy-commit');
	my $worker = wait_stop_point($sub, 'before-cutover');
	on($sub, $_, $_->{later}) for @chosen;

	# A new copy of the subscription's slot must not serve instead.
	sql($pub, "INSERT INTO $_->{table} VALUES (1000)") for @chosen;
	my $lsn = sql($pub, 'SELECT pg_current_wal_flush_lsn()');
	wait_sql($pub,
		"SELECT confirmed_flush_lsn >= '$lsn' FROM pg_replication_slots WHERE slot_name = 'sub'");
	set_stop_point($sub, 'before-attach');
	terminate_process($sub, $worker);
	wait_sql($pub, <<~'SQL', '0');
		SELECT count(pg_drop_replication_slot(slot_name)) FROM pg_replication_slots
		WHERE starts_with(slot_name, 'syncpool_')
		SQL
	clear_stop_point($sub, $_) for 'before-cutover', 'before-attach';
	wait_sql($sub,
		"SELECT bool_and(state = 'ready' OR coalesce(last_error ~ 'resync', false)) FROM syncpool.tables"
	);
	wait_caught_up($pub);
	return;
}

sync_and_lose_slot(@cases);
for my $case (@cases)
{
	my $contents = "SELECT string_agg(concat(id, ':', n), ' ' ORDER BY id) FROM # WHERE id >= 0";

	$contents .= " AND NOT ($case->{kept})" if ($case->{kept} // '') =~ /^id = 1 /;
	my $error =
	  on($sub, $case, "SELECT last_error FROM syncpool.tables WHERE relid = '#'::regclass");

	if ($case->{stops})
	{
		like(
			$error,
			qr/must be copied again.*because \Q$case->{stops}\E.*syncpool\.resync/s,
			"$case->{what}: the table fails with the cause and the remedy");
	}
	else
	{
		is(on($sub, $case, $contents), on($pub, $case, $contents), "$case->{what}: exact");
	}
	is(on($sub, $case, "SELECT count(*) FROM # WHERE $case->{kept}"), 1, '... and it is kept')
	  if $case->{kept};
}
no_leftovers_ok($pub, $sub, 'failing tables hold no WAL back');

my @stopped = map { $_->{table} } grep { $_->{stops} } @cases;
sql($sub, "SELECT syncpool.resync('sub', '$_')") for @stopped;
sync_ok($pub, $sub, 'after the remedy', tables => \@stopped);
is(sql($sub, 'SELECT count(*) FROM syncpool.copy_catalog'), 0, 'nothing is left on record');
sql($sub, 'DROP SUBSCRIPTION sub');

set_stop_point($sub, 'recount', 'off');
sync_and_lose_slot({ %twins, remote => $missed_delete });
is(sql($sub, 'SELECT state FROM syncpool.tables'),
	'failing', 'unguarded: a delete that finds no row keeps the table from starting over');
sql($sub, 'DROP SUBSCRIPTION sub');

set_stop_point($sub, 'prefer-own-rows', 'off');
sync_and_lose_slot($cases[-2]);
is(on($sub, $cases[-2], "SELECT count(*) FROM # WHERE $cases[-2]{kept}"),
	0, 'unguarded: the equal local row is lost');
sql($sub, 'DROP SUBSCRIPTION sub');

set_stop_point($sub, 'own-rows', 'off');
sync_and_lose_slot($cases[6]);
is(on($sub, $cases[6], "SELECT count(*) FROM # WHERE here = 'mine'"),
	0, 'unguarded: the local value is lost');

done_testing();
