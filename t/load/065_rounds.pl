# A large table is copied under many snapshots.  Each step of that is run, and then left out.

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use SyncpoolTest;
use Test::More;

# Each round does one part, one index or one group of keys.
my $sub = new_subscriber(conf => <<~'CONF');
	max_sync_workers_per_subscription = 1
	syncpool.auto_analyze = off
	syncpool.split_threshold = 128kB
	syncpool.max_snapshot_age = 0
	CONF
plan skip_all => 'needs stop points' unless has_stop_points($sub);
my $pub = new_publisher(conf => <<~'CONF');
	autovacuum = off
	synchronous_standby_names = 'absent'
	synchronous_commit = local
	CONF
sql($pub, 'CREATE PUBLICATION pub FOR ALL TABLES WITH (publish_via_partition_root)');

my $columns = '(id int PRIMARY KEY, u int NOT NULL UNIQUE, pad text)';

# Creates table t, and leaves its sync after the first round.
sub begin
{
	my (%opt) = @_;
	my $create = 'DROP TABLE IF EXISTS t;' . ($opt{create} // "CREATE TABLE t $columns");
	my $rows = $opt{rows} // 2000;

	sql($sub, $opt{local} // $create);
	sql($pub,
		"$create; INSERT INTO t SELECT g, g, repeat('x', 60) FROM generate_series(1, $rows) g");
	$opt{before}->() if $opt{before};
	return hold_at($pub, $sub, $opt{point} // 'after-round', undef, with => $opt{with});
}

# Lets one round pass.
sub step
{
	set_stop_point($sub, 'before-record');
	clear_stop_point($sub, 'after-round');
	wait_stop_point($sub, 'before-record');
	set_stop_point($sub, 'after-round');
	clear_stop_point($sub, 'before-record');
	return wait_stop_point($sub, 'after-round');
}

my $stage_indexes =
  "SELECT count(*) FROM pg_class WHERE relname ~ '^pg_syncpool_stage' AND relkind = 'i'";

# Lets rounds pass until the next is one that fetches keys.
sub step_to_fetch
{
	step() until sql($sub, $stage_indexes) == 2;
	return;
}

# Lets the sync end, and returns "exact", or "wrong" if the table differs or fails.
sub outcome
{
	clear_stop_point($sub, 'after-round');
	wait_sql($sub, "SELECT state = 'ready' OR last_error ~ 'duplicate key' FROM syncpool.tables");
	my $exact = table_states($sub) eq 'r' && !differing_tables($pub, $sub);
	sql($sub, 'DROP SUBSCRIPTION sub');
	return $exact ? 'exact' : 'wrong';
}

sub guard_ok
{
	my ($name, $scenario, @guards) = @_;

	is($scenario->(), 'exact', $name);
	for my $guard (@guards)
	{
		set_stop_point($sub, $guard, 'off');
		is($scenario->(), 'wrong', "... but not without $guard");
		clear_stop_point($sub, $guard);
	}
	return;
}

# Rows 1 to 10 have been copied by then, and rows from 1990 on have not.
my $changes = <<~'SQL';
	INSERT INTO t VALUES (0, 0); DELETE FROM t WHERE id IN (1, 1990);
	UPDATE t SET id = -id WHERE id IN (2, 1991); UPDATE t SET pad = 'new' WHERE id IN (3, 1992);
	UPDATE t SET u = -1 WHERE id = 4; UPDATE t SET u = 4 WHERE id = 1993;
	UPDATE t SET u = 1993 WHERE id = 4; VACUUM t; INSERT INTO t VALUES (-5, -5)
	SQL
guard_ok(
	'rows that change between rounds',
	sub { begin(); sql($pub, $changes); outcome() },
	qw(old-keys new-keys remove-changed fetch-changed));

guard_ok(
	'... or just before the last snapshot',
	sub {
		begin();
		step_to_fetch();
		set_stop_point($sub, 'before-snapshot');
		clear_stop_point($sub, 'after-round');
		wait_stop_point($sub, 'before-snapshot');
		sql($pub, $changes);
		clear_stop_point($sub, 'before-snapshot');
		outcome();
	},
	'last-keys');

guard_ok(
	'a commit that the stream has brought, but that the snapshot of a fetch does not see',
	sub {
		my $stuck = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
		my $session = open_session($pub);

		begin();
		step_to_fetch();
		sql($pub, 'INSERT INTO t SELECT g, g FROM generate_series(10001, 21000) g');
		set_stop_point($sub, 'before-snapshot');
		clear_stop_point($sub, 'after-round');
		wait_stop_point($sub, 'before-snapshot');
		send_sql($session,
			"BEGIN; SET LOCAL synchronous_commit = on; UPDATE t SET pad = 'new' WHERE id < 50; COMMIT"
		);
		wait_sql($pub, "SELECT count(*) $stuck", '1');
		set_stop_point($sub, 'after-round');
		clear_stop_point($sub, 'before-snapshot');
		wait_stop_point($sub, 'after-round');
		sql($pub, "SELECT pg_cancel_backend(pid) $stuck");
		$session->query('SELECT 1');
		$session->quit;
		outcome();
	},
	'key-position');

guard_ok(
	'an asynchronous commit in a part, and a crash of the publisher',
	sub {
		begin(point => 'before-snapshot');
		my $writer = sql($pub, "SELECT pid FROM pg_stat_activity WHERE backend_type = 'walwriter'");
		freeze_process($pub, $writer);
		sql($pub, 'SET synchronous_commit = off; DELETE FROM t WHERE id = 1');
		set_stop_point($sub, 'after-part-commit');
		clear_stop_point($sub, 'before-snapshot');
		wait_stop_point($sub, 'after-part-commit');
		kill 'KILL', $writer;
		thaw_process($writer);
		$pub->stop('immediate', fail_ok => 1);
		wait_until('the publisher to start', sub { $pub->start(fail_ok => 1) });
		clear_stop_point($sub, 'after-part-commit');
		outcome();
	},
	'flush-before-parts');

guard_ok(
	"a partition's replica identity is changed and changed back",
	sub {
		begin(create => <<~'SQL');
			CREATE TABLE t (id int PRIMARY KEY, u int NOT NULL, pad text) PARTITION BY RANGE (id);
			CREATE TABLE t_all PARTITION OF t DEFAULT;
			CREATE UNIQUE INDEX other ON t_all (u, pad); ALTER TABLE t_all ALTER pad SET NOT NULL
			SQL
		sql($pub, <<~'SQL');
			ALTER TABLE t_all REPLICA IDENTITY USING INDEX other;
			UPDATE t SET id = -1 WHERE id = 1;
			ALTER TABLE t_all REPLICA IDENTITY DEFAULT
			SQL
		outcome();
	},
	'key-identity');

guard_ok(
	'rows are moved by VACUUM FULL',
	sub { begin(); sql($pub, 'DELETE FROM t WHERE id < 500; VACUUM FULL t'); outcome() },
	'fingerprint');

SKIP:
{
	skip 'origin = none is new in 16', 2 if major_version($sub) < 16;

	sql($pub, "SELECT pg_replication_origin_create('elsewhere')");
	guard_ok(
		'origin = none, and a row that is moved by a change from elsewhere',
		sub {
			begin(with => 'origin = none');
			sql($pub, <<~'SQL');
				SELECT pg_replication_origin_session_setup('elsewhere');
				UPDATE t SET pad = 'new' WHERE id = 1;
				SELECT pg_replication_origin_session_reset()
				SQL
			outcome();
		},
		'any-origin');
}

SKIP:
{
	skip 'needs ICU', 2
	  if sql($sub, "SELECT count(*) = 0 FROM pg_collation WHERE collname = 'und-x-icu'") eq 't';

	sql($sub,
		"CREATE COLLATION blind (provider = icu, locale = 'und-u-ks-level2', deterministic = false)"
	);
	guard_ok(
		'a key that only the subscriber takes for equal to that of an unchanged row',
		sub {
			begin(
				create => 'CREATE TABLE t (id text PRIMARY KEY, u int UNIQUE, pad text)',
				local => 'DROP TABLE t;'
				  . 'CREATE TABLE t (id text COLLATE blind PRIMARY KEY, u int UNIQUE, pad text)',
				before => sub { sql($pub, "INSERT INTO t VALUES ('key')") });
			step_to_fetch();
			sql($pub, "INSERT INTO t VALUES ('KEY'); DELETE FROM t WHERE id = 'KEY'");
			outcome();
		},
		'exact-keys');
}

# What the view says of a table that starts over.
for my $case (
	[   'TRUNCATE t; INSERT INTO t SELECT g, g FROM generate_series(1, 9000) g',
		'rewritten or truncated' ],
	[ 'CLUSTER t USING t_pkey', 'rewritten or truncated' ],
	[ 'ALTER TABLE t REPLICA IDENTITY FULL', 'replica identity' ],
	[   "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name ~ 'syncpool';"
		  . 'UPDATE t SET pad = 1 WHERE id = 1',
		'replication slot' ])
{
	my ($sql, $why) = @$case;

	begin();
	sql($pub, $sql);
	my $lsn = sql($pub, 'SELECT pg_current_wal_flush_lsn()');
	wait_sql($pub,
		"SELECT confirmed_flush_lsn >= '$lsn' FROM pg_replication_slots WHERE slot_name = 'sub'");
	set_stop_point($sub, 'after-split-record');
	clear_stop_point($sub, 'after-round');
	wait_stop_point($sub, 'after-split-record');
	like(
		sql($sub, 'SELECT last_error FROM syncpool.tables'),
		qr/must be copied again, as .*$why/,
		"the view says why: $why");
	clear_stop_point($sub, 'after-split-record');
	is(outcome(), 'exact', '... and it ends exact');
}

# A row that changes often, the slot, and the snapshot.
{
	my $since = log_position($pub);

	begin();
	sql($pub, "UPDATE t SET pad = pad || '.' WHERE id = 1;" x 300);
	my $lsn = sql($pub, 'SELECT pg_current_wal_flush_lsn()');
	my $worker = step();
	is(sql($sub, 'SELECT count(*) FROM syncpool.key_catalog'), 1, 'a key is kept once');
	is( sql($pub,
			"SELECT count(backend_xmin) FROM pg_stat_activity WHERE application_name ~ '^syncpool_'"
		),
		0,
		'no snapshot outlasts its round');

	# The table waits for this lock, while its worker has time for the slot.
	my $locker = open_session($pub);
	$locker->query_safe('BEGIN; LOCK TABLE t');
	clear_stop_point($sub, 'after-round');
	wait_sql($pub,
		"SELECT confirmed_flush_lsn >= '$lsn' FROM pg_replication_slots WHERE slot_name ~ 'syncpool'"
	);
	is(table_states($sub), 'd', 'the slot moves on during the copy');
	$locker->quit;
	wait_ready($sub);
	is(outcome(), 'exact', '... which ends exact');
	is(log_count($pub, qr/COPY .* IN \(SELECT/, $since), 1, 'the row is fetched once more');
}

guard_ok(
	'a part fails after it has written its rows',
	sub {
		begin();
		set_stop_point($sub, 'before-part-commit', 'error');
		return outcome();
	},
	'stage-wipe');

# More keys change between two rounds than one group holds.
{
	my $finishes_within = sub {
		my ($rounds) = @_;

		set_stop_point($sub, 'after-copy-commit');
		for (1 .. $rounds)
		{
			sql($pub, 'UPDATE t SET pad = md5(pad)');
			set_stop_point($sub, 'before-record');
			clear_stop_point($sub, 'after-round');
			wait_stop_point($sub, 'before-record');
			my $since = log_position($sub);
			set_stop_point($sub, 'after-round');
			clear_stop_point($sub, 'before-record');
			wait_log($sub, qr/"after-(round|copy-commit)" reached/, $since);
			return 1 if log_count($sub, qr/"after-copy-commit" reached/, $since);
		}
		return 0;
	};

	begin(rows => 10_100);
	step_to_fetch();
	set_stop_point($sub, 'longer-rounds', 'off');
	ok(!$finishes_within->(3), 'rounds of one length never get through the keys');
	clear_stop_point($sub, 'longer-rounds');
	ok($finishes_within->(7), 'longer ones do');
	clear_stop_point($sub, 'after-copy-commit');
	is(outcome(), 'exact', '... exactly');
}

# A row that makes the table fail is mended on the publisher.
{
	begin(
		create => 'CREATE TABLE t (id int PRIMARY KEY, u int, pad text)',
		local => "DROP TABLE t; CREATE TABLE t $columns",
		before => sub { sql($pub, 'INSERT INTO t VALUES (0, 1)') });
	clear_stop_point($sub, 'after-round');
	wait_sql($sub, "SELECT last_error ~ 'unique constraint \"t_u_key\"' FROM syncpool.tables");
	my $since = log_position($pub);
	sql($pub, 'UPDATE t SET u = 0 WHERE id = 0');
	sync_ok($pub, $sub, 'a duplicate is removed at the source');
	is(log_count($pub, qr/ctid >=/, $since), 0, '... and no range is copied again');
	sql($sub, 'DROP SUBSCRIPTION sub');
}

done_testing();
