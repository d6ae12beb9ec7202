# Roles, privileges and session state: the pool has no more than core's worker.
#
# Needs servers: 18

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use PostgreSQL::Test::Utils;
use SyncpoolTest;
use Test::More;

my ($pub, $sub) = new_trial_nodes();
my $version = major_version($sub);

sql($pub, "CREATE ROLE reader LOGIN REPLICATION PASSWORD 'secret'");
sql($sub, 'CREATE ROLE tenant; CREATE ROLE keeper LOGIN IN ROLE tenant');

# On 15 only a superuser can be given a subscription.
my $to_keeper = <<~'SQL';
	ALTER ROLE keeper SUPERUSER;
	ALTER SUBSCRIPTION :sub OWNER TO keeper;
	ALTER ROLE keeper NOSUPERUSER
	SQL

# With no sync worker allowed, only the apply worker starts.
sub allow_sync_workers
{
	my ($count) = @_;

	sql($sub, "ALTER SYSTEM SET max_sync_workers_per_subscription = $count");
	sql($sub, 'SELECT pg_reload_conf()');
	wait_sql($sub, 'SHOW max_sync_workers_per_subscription', $count);
	return;
}

for my $run_as_owner ($version >= 16 ? qw(false true) : 'true')
{
	my $trial = new_trial($pub, $sub, "run_as_owner_$run_as_owner");

	$trial->on_publisher('CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)');
	$trial->on_subscribers(<<~'SQL');
		CREATE TABLE t (id int PRIMARY KEY, by name DEFAULT current_user);
		CREATE TABLE seen (op text, by name, path text);
		CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
			INSERT INTO public.seen VALUES (TG_OP, current_user, current_setting('search_path'));
			RETURN NULL;
		END $$;
		CREATE TRIGGER of_row AFTER INSERT OR UPDATE OR DELETE ON t
			FOR EACH ROW EXECUTE FUNCTION note();
		CREATE TRIGGER of_all AFTER TRUNCATE ON t EXECUTE FUNCTION note();
		ALTER TABLE t OWNER TO tenant, ENABLE ALWAYS TRIGGER of_row, ENABLE ALWAYS TRIGGER of_all,
			ENABLE ROW LEVEL SECURITY;
		ALTER TABLE seen OWNER TO tenant;
		SQL
	$trial->sync_ok(
		with => $version >= 16 ? "run_as_owner = $run_as_owner, password_required = false" : undef,
		before => $to_keeper,
		changes => 'UPDATE t SET id = 2; DELETE FROM t; TRUNCATE t; INSERT INTO t VALUES (3)');

	# On 16 and 17 core fires AFTER TRUNCATE as the subscription's owner in any case.
	is( $trial->query("SELECT by FROM t UNION SELECT by FROM seen WHERE op <> 'TRUNCATE'"),
		$run_as_owner eq 'true' ? 'keeper' : 'tenant',
		"run_as_owner = $run_as_owner: whom triggers and defaults run as");
}

# For a foreign key the pool deletes the rows, and restarts the sequences itself.
{
	my $trial = new_trial($pub, $sub, 'sequences');
	my $since = log_position($sub);

	$trial->everywhere('CREATE TABLE t (id serial PRIMARY KEY)');
	$trial->on_subscribers('GRANT ALL ON t TO keeper');
	$trial->query('CREATE TABLE referrer (id int REFERENCES t)');
	$trial->hold(
		with => $version >= 16 ? 'run_as_owner, password_required = false' : undef,
		before => $to_keeper);
	$trial->on_publisher('TRUNCATE t RESTART IDENTITY');
	$trial->release;

	for my $side (qw(core pool))
	{
		is( wait_until("an error from $side", sub { ($trial->errors($side, $since))[0] }),
			'42501 must be owner of sequence t_id_seq',
			"$side restarts no sequence of another role");
	}
	$trial->unsubscribe;
}

{
	my $trial = new_trial($pub, $sub, 'readers');
	my $since = log_position($sub);
	my @tables = qw(hidden keyless keyed);

	$trial->everywhere(<<~'SQL');
		CREATE TABLE hidden (id int);
		CREATE TABLE keyless (id int);
		CREATE TABLE keyed (id int PRIMARY KEY);
		CREATE TABLE partly (id int PRIMARY KEY, open text, closed text);
		SQL
	$trial->on_subscribers('INSERT INTO keyless VALUES (0); INSERT INTO keyed VALUES (0)');
	$trial->on_publisher(join('', map { "INSERT INTO $_ VALUES (1), (2);" } @tables) . <<~'SQL');
		INSERT INTO partly VALUES (1, 'open', 'closed');
		GRANT SELECT ON hidden, keyless, keyed TO reader;
		GRANT SELECT (id, open) ON partly TO reader;
		ALTER TABLE hidden ENABLE ROW LEVEL SECURITY;
		CREATE POLICY first ON hidden USING (id = 1);
		CREATE PUBLICATION whole FOR TABLE hidden, keyless, keyed;
		CREATE PUBLICATION columns FOR TABLE partly (id, open);
		SQL

	$trial->sync_ok(
		publication => 'columns',
		conninfo => 'user=reader',
		changes => "UPDATE partly SET open = 'changed'");
	is($trial->query('TABLE partly'), '1|changed|', 'column privileges on the publisher suffice');

	reload_settings($sub, 'syncpool.on_unsafe_copy' => 'warning');
	$trial->sync_ok(
		publication => 'whole',
		conninfo => 'user=reader',
		changes => 'INSERT INTO hidden VALUES (3)');
	is_deeply(
		[ sort(slurp_file($sub->logfile, $since) =~ /syncpool worker \w+ WARNING:  (.*)/g) ],
		[   'row-level security on the publisher may hide rows of table "public.hidden" from the copy',
			'table "public.keyless" already holds rows and has no unique key' ],
		'warnings about hidden rows and about rows that may be doubled, and no others');
}

# The apply worker connects while a password is asked for, the sync after that.
SKIP:
{
	skip 'password_required is new in 16', 3 if $version < 16;

	my $trial = new_trial($pub, $sub, 'passwords');
	my $hba = $pub->data_dir . '/pg_hba.conf';
	my $authenticate = sub {
		my ($method) = @_;
		my $loaded = sql($pub, 'SELECT pg_conf_load_time()');

		unlink $hba;
		append_to_file($hba, "local all reader $method\nlocal all all trust\n");
		sql($pub, 'SELECT pg_reload_conf()');
		wait_sql($pub, "SELECT pg_conf_load_time() > '$loaded'");
	};

	$trial->everywhere('CREATE TABLE t (id int)');
	$trial->on_publisher('INSERT INTO t VALUES (1); GRANT SELECT ON t TO reader');
	$trial->on_subscribers('ALTER TABLE t OWNER TO keeper');
	$authenticate->('scram-sha-256');
	allow_sync_workers(0);
	$trial->subscribe(conninfo => 'user=reader password=secret', before => $to_keeper);
	wait_caught_up($pub, $trial->options($_)) for qw(pool core);

	my $since = log_position($sub);
	$authenticate->('trust');
	allow_sync_workers(4);
	for my $side (qw(core pool))
	{
		is( wait_until("an error from $side", sub { ($trial->errors($side, $since))[0] }),
			'2F003 password is required',
			"$side refuses a publisher that asks for no password");
	}

	$authenticate->('scram-sha-256');
	wait_ready($sub, $trial->options('pool'));
	is($trial->query('TABLE t'), '1', 'and syncs from one that does');
	$trial->unsubscribe;
	$authenticate->('trust');
}

# Each table's trigger notes what it finds, and then leaves all that it can behind.
for my $guarded (1, 0)
{
	my $db = "session_$guarded";
	my @tables = qw(t1 t2 t3);

	sql($_, "CREATE DATABASE $db") for $pub, $sub;
	create_tables($pub, $sub, count => 3, rows => 1, db => $db);
	sql($sub, <<~'SQL' . join('', map { <<~"SQL" } @tables), db => $db);
		CREATE EXTENSION pg_syncpool;
		CREATE TABLE found (setting text, role text, temporary bool, locked bool, prepared bool);
		GRANT ALL ON found, t1, t2, t3 TO tenant;
		CREATE FUNCTION litter() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
			INSERT INTO public.found SELECT current_setting('work_mem'), current_setting('role'),
				to_regclass('pg_temp.litter') IS NOT NULL,
				EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory'),
				EXISTS (SELECT FROM pg_prepared_statements);
			SET work_mem = '77MB';
			CREATE TEMPORARY TABLE IF NOT EXISTS litter ();
			PERFORM pg_advisory_lock(1);
			EXECUTE format('PREPARE %I AS SELECT', TG_TABLE_NAME || NEW.id);
			SET ROLE keeper;
			RETURN NULL;
		END $$;
		SQL
		CREATE CONSTRAINT TRIGGER litter AFTER INSERT ON $_ @{[ $_ eq 't2' ? 'INITIALLY DEFERRED' : '' ]}
			FOR EACH ROW EXECUTE FUNCTION litter();
		ALTER TABLE $_ ENABLE ALWAYS TRIGGER litter;
		SQL
	sql($sub, 'ALTER ROLE keeper SUPERUSER') unless $guarded;

	set_stop_point($sub, 'session-reset', 'off') unless $guarded;
	set_stop_point($sub, 'after-copy-commit');
	subscribe($pub, $sub, db => $db);
	wait_stop_point($sub, 'after-copy-commit');
	sql($pub, <<~'SQL', db => $db) if $guarded;
		INSERT INTO t2 VALUES (2);
		BEGIN;
		INSERT INTO t1 VALUES (2);
		INSERT INTO t3 VALUES (2);
		COMMIT;
		SQL
	clear_stop_point($sub, 'after-copy-commit');
	wait_ready($sub, db => $db);

	is( sql($sub, 'SELECT *, count(*) FROM found GROUP BY 1, 2, 3, 4, 5 ORDER BY 1', db => $db),
		$guarded ? '4MB|none|f|f|f|6' : "4MB|none|f|f|f|1\n77MB|keeper|t|t|t|2",
		$guarded ? "a trigger's session state does not reach the next table" : 'unguarded it does');
	unsubscribe($sub, db => $db);
	clear_stop_point($sub, 'session-reset');
}

# The timeouts are set once the apply worker is connected, which they would end.
{
	my @short = qw(statement_timeout lock_timeout idle_in_transaction_session_timeout);
	my @long = ('idle_session_timeout', $version >= 17 ? 'transaction_timeout' : ());
	my $blocker = open_session($sub);
	my $outlasted = <<~'SQL';
		SELECT count(*) > 0 FROM pg_stat_activity WHERE application_name ~ '^syncpool_'
			AND backend_type = 'client backend' AND state = '%s' AND now() - state_change > '1.1 s'
		SQL

	sql($_, 'CREATE ROLE hurried LOGIN SUPERUSER') for $pub, $sub;
	create_tables($pub, $sub, count => 2, rows => 10);
	sql($sub, <<~'SQL');
		CREATE FUNCTION queue() RETURNS trigger LANGUAGE plpgsql
			AS $$ BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END $$;
		CREATE TRIGGER queue BEFORE INSERT ON t1 EXECUTE FUNCTION queue();
		ALTER TABLE t1 ENABLE ALWAYS TRIGGER queue;
		SQL
	$blocker->query_safe('SELECT pg_advisory_lock(1)');

	# The pool's own limit on a batch's wait for a lock goes by this.
	sql($sub, "ALTER ROLE hurried SET deadlock_timeout = '10min'");

	allow_sync_workers(0);
	subscribe($pub, $sub, conninfo => 'user=hurried', with => 'enabled = false');
	sql($sub, 'ALTER SUBSCRIPTION sub OWNER TO hurried; ALTER SUBSCRIPTION sub ENABLE');
	wait_caught_up($pub);
	wait_sql($sub, 'SELECT count(*) FROM syncpool.workers', '0');
	sql($sub, join('', map { "ALTER ROLE hurried SET $_ = 1;" } @short, @long));
	sql($pub, join('', map { "ALTER ROLE hurried SET $_ = 1;" } @short));
	sql($pub, join('', map { "ALTER ROLE hurried SET $_ = '1s';" } @long));

	my ($since, $pub_since) = map { log_position($_) } $sub, $pub;
	set_stop_point($sub, 'after-copy-commit');
	allow_sync_workers(4);
	wait_sql($pub, sprintf($outlasted, 'idle in transaction'));
	$blocker->quit;
	wait_stop_point($sub, 'after-copy-commit');
	sql($pub, 'UPDATE t2 SET n = 7');
	wait_sql($pub, sprintf($outlasted, 'idle'));
	clear_stop_point($sub, 'after-copy-commit');

	sync_ok($pub, $sub, 'with timeouts on both roles', since => $since);

	# On a slow machine one can strike before a session's first statement has turned it off.
	my (%statements, @early, @late);
	for (split /\n/, slurp_file($pub->logfile, $pub_since))
	{
		my ($pid) = /^\S.*?\[(\d+)\]/ or next;

		$statements{$pid}++ if /LOG:  statement:/;
		push @{ ($statements{$pid} // 0) > 1 ? \@late : \@early }, $_
		  if /(?:ERROR|FATAL): .* due to .*timeout/;
	}
	is_deeply(\@late, [], 'no timeout has struck on the publisher');
	cmp_ok(log_count($sub, qr/ (?:ERROR|FATAL):  .*/, $since), '<=', scalar @early, '... or here');
}

# Distributions run an older server with their newest libpq.
SKIP:
{
	my $libpq = (server_root(18) // '') . '/lib/libpq.so.5';
	skip 'needs the libpq of 18', 1 if !-e $libpq || $ENV{LD_PRELOAD};

	my $node = new_subscriber(
		name => 'newer_libpq',
		start => 0,
		conf => 'max_sync_workers_per_subscription = 0');
	my $conninfo = $pub->connstr . ' dbname=postgres sslkeylogfile=keys';
	{
		local $ENV{LD_PRELOAD} = $libpq;
		$node->start;
	}
	sql($node, 'CREATE EXTENSION pg_syncpool');
	create_tables($pub, $node, prefix => 'keylog');
	sql($pub, 'CREATE PUBLICATION keylog FOR TABLE keylog1');
	my $said = sql_error($node,
		"CREATE SUBSCRIPTION probe CONNECTION '$conninfo' PUBLICATION keylog WITH (create_slot = false, enabled = false)"
	);
	skip 'this minor release allows every connection option', 1 if $said !~ /permission denied/;

	subscribe($pub, $node, name => 'keylog', publication => 'keylog');
	sql($node, "ALTER SUBSCRIPTION keylog CONNECTION '$conninfo'");
	reload_settings($node, max_sync_workers_per_subscription => 1);

	# The pool refuses a connection option that core refuses.
	wait_log($node, qr/has connection option "sslkeylogfile", which this server does not allow/);
	$node->stop;
}

done_testing();
