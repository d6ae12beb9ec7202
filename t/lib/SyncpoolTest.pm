
=pod

=head1 NAME

SyncpoolTest - helpers shared by the TAP tests of pg_syncpool

=head1 SYNOPSIS

  use FindBin;
  use lib "$FindBin::RealBin/lib";
  use SyncpoolTest;
  use Test::More;

  my $pub = new_publisher();
  my $sub = new_subscriber(conf => 'syncpool.max_workers = 2');
  my @tables = create_tables($pub, $sub, count => 20, keyless => 5);

  my $writers = start_writers($pub, \@tables);
  subscribe($pub, $sub);
  wait_ready($sub);
  stop_writers($writers);

  sync_ok($pub, $sub, 'sync under writes');
  done_testing();

=head1 DESCRIPTION

Nodes are ordinary PostgreSQL::Test::Cluster objects.

A function that runs SQL takes the option C<db> (default C<postgres>).  One that
works on both nodes also takes C<pub_db>, if the publisher's database has another
name, and C<name>, the subscription (default C<sub>).

The C<wait_> functions die after C<PG_TEST_TIMEOUT_DEFAULT> seconds, or after the
option C<timeout>.  The C<_ok> functions count as tests.

=cut

package SyncpoolTest;

use strict;
use warnings FATAL => 'all';

use Carp;
use Exporter 'import';
use IPC::Run;
use List::Util qw(min);
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use Time::HiRes qw(sleep time);

our @EXPORT = qw(
  server_root new_publisher new_subscriber major_version
  sql sql_error open_session send_sql
  create_tables subscribe unsubscribe
  wait_until wait_sql wait_log log_position wait_ready wait_caught_up
  differing_tables tables_equal_ok no_leftovers_ok core_sync_unused_ok sync_ok
  start_writers wait_writes stop_writers
  has_stop_points set_stop_point wait_stop_point clear_stop_point
);

# Leave through the END blocks, which stop the servers.
$SIG{INT} = $SIG{TERM} = sub { exit 1 };

sub _publisher_options
{
	my (%opt) = @_;
	return (%opt, db => $opt{pub_db} // $opt{db});
}

sub _literal
{
	my ($text) = @_;
	$text =~ s/'/''/g;
	return "'$text'";
}

sub _regclass_array
{
	my (@tables) = @_;
	return 'ARRAY[' . join(',', map { _literal($_) } @tables) . ']::regclass[]';
}

=pod

=head2 Nodes

=over

=item server_root($version)

Where that major version is installed, or undef, in which case the test should
skip.  C<make test> provides the versions that a test file names in a line such as
C<# Needs servers: 14 18>.  From 15 on they have the extension installed.

=cut

sub server_root
{
	my ($version) = @_;
	return $ENV{"SYNCPOOL_PG${version}_ROOT"};
}

sub _new_node
{
	my ($role_conf, %opt) = @_;

	my @install;
	if (defined $opt{version})
	{
		my $root = server_root($opt{version}) // croak "PostgreSQL $opt{version} is not available";
		@install = (install_path => $root);
	}

	my $node = PostgreSQL::Test::Cluster->new($opt{name}, @install);
	$node->init(
		allows_streaming => 'logical',
		extra => [ '--no-locale', '--encoding=UTF8', @{ $opt{initdb} // [] } ]);
	$node->append_conf(
		'postgresql.conf',
		join("\n",
			'shared_buffers = 32MB',
			'max_connections = 100',
			'max_wal_size = 1GB',
			'max_wal_senders = 20',
			'max_replication_slots = 20',
			'wal_log_hints = off',
			'wal_retrieve_retry_interval = 100ms',
			@$role_conf,
			$opt{conf} // ''));
	$node->start if $opt{start} // 1;
	return $node;
}

=pod

=item new_publisher(%options)

Start a stock server that logs every statement.  Options: C<name> (of the node),
C<conf> (lines for postgresql.conf), C<version> (another major version),
C<initdb> (a list of further arguments), C<< start => 0 >>.

=cut

sub new_publisher
{
	my (%opt) = @_;
	return _new_node([], name => 'publisher', %opt);
}

=pod

=item new_subscriber(%options)

Start a server with the library preloaded and the extension created in database
C<postgres>.  Options as above, and C<< extension => 0 >> or C<< preload => 0 >> to
leave those out.

=cut

sub new_subscriber
{
	my (%opt) = @_;
	my $preload = $opt{preload} // 1;

	my @conf = ('log_statement = ddl');
	push @conf, "shared_preload_libraries = 'pg_syncpool'" if $preload;

	my $node = _new_node(\@conf, name => 'subscriber', %opt);
	sql($node, 'CREATE EXTENSION pg_syncpool')
	  if ($opt{start} // 1) && ($opt{extension} // $preload);
	return $node;
}

=pod

=item major_version($node)

The node's major version, as a number.

=cut

sub major_version
{
	my ($node) = @_;
	return $node->pg_version->major;
}

=pod

=back

=head2 SQL

=over

=item sql($node, $sql, %options)

Run statements and return their output, unaligned.  Dies on an error.

=cut

sub sql
{
	my ($node, $sql, %opt) = @_;
	return $node->safe_psql($opt{db} // 'postgres', $sql);
}

=pod

=item sql_error($node, $sql, %options)

Run statements that may fail, and return their errors, warnings and notices.

=cut

sub sql_error
{
	my ($node, $sql, %opt) = @_;
	my (undef, undef, $stderr) = $node->psql($opt{db} // 'postgres', $sql);
	return $stderr;
}

=pod

=item open_session($node, %options)

A psql that stays connected, also after an error: a
PostgreSQL::Test::BackgroundPsql, with C<query_safe>, C<query> and C<quit>.

=cut

sub open_session
{
	my ($node, %opt) = @_;
	my $session = $node->background_psql($opt{db} // 'postgres', on_error_stop => 0);
	$session->set_query_timer_restart;
	return $session;
}

=pod

=item send_sql($session, $sql)

Start a statement that is expected to block, and return at once.  The session's
next C<query> waits for it and includes its output.

=cut

sub send_sql
{
	my ($session, $sql) = @_;
	$session->query_until(qr/sending\n/, "\\echo sending\n$sql;\n");
	return;
}

=pod

=item create_tables($publisher, $subscriber, %options)

Create tables C<t1>, C<t2>, ... on both nodes, fill the publisher's and return the
names.  The columns are C<id int, n bigint, note text, at timestamptz>.  Options:
C<count> (1), C<rows> (100), C<prefix> (C<t>), and C<keyless>, how many of the
tables, counted from the last, have REPLICA IDENTITY FULL instead of a primary key.
Either node may be undef.

=cut

sub create_tables
{
	my ($pub, $sub, %opt) = @_;
	my $count = $opt{count} // 1;
	my $rows = $opt{rows} // 100;
	my @tables = map { ($opt{prefix} // 't') . $_ } 1 .. $count;

	my $schema = my $data = "SET log_statement = none;\n";
	for my $i (0 .. $#tables)
	{
		my $table = $tables[$i];
		my $key = $i < $count - ($opt{keyless} // 0) ? 'PRIMARY KEY' : '';

		$schema .= "CREATE TABLE $table " . "(id int $key, n bigint, note text, at timestamptz);\n";
		$schema .= "ALTER TABLE $table REPLICA IDENTITY FULL;\n" unless $key;
		$data .= "INSERT INTO $table SELECT g, $i, md5(g || '$table'), now() "
		  . "FROM generate_series(1, $rows) g;\n";
	}
	sql($pub, $schema . $data, _publisher_options(%opt)) if $pub;
	sql($sub, $schema, %opt) if $sub;
	return @tables;
}

=pod

=item subscribe($publisher, $subscriber, %options)

Create a subscription, without waiting for it.  Options: C<publication> (C<pub>,
created FOR ALL TABLES if it does not exist), C<with> (the contents of the WITH
clause), C<conninfo> (appended to the connection string).

=cut

sub subscribe
{
	my ($pub, $sub, %opt) = @_;
	my %pub_opt = _publisher_options(%opt);
	my $name = $opt{name} // 'sub';
	my $publication = $opt{publication} // 'pub';
	my $with = $opt{with} ? "WITH ($opt{with})" : '';
	my $conninfo =
	  _literal(join(' ', $pub->connstr($pub_opt{db} // 'postgres'), $opt{conninfo} // ()));

	sql($pub, <<~"SQL", %pub_opt) if $publication =~ /^\w+$/;
		SELECT 'CREATE PUBLICATION $publication FOR ALL TABLES'
		WHERE NOT EXISTS (SELECT FROM pg_publication WHERE pubname = '$publication')
		\\gexec
		SQL
	sql($sub, <<~"SQL", %opt);
		CREATE SUBSCRIPTION $name CONNECTION $conninfo PUBLICATION $publication $with
		SQL
	return;
}

=pod

=item unsubscribe($subscriber, %options)

Drop the subscription and empty its tables, ready for another round.

=cut

sub unsubscribe
{
	my ($sub, %opt) = @_;
	my $tables = join(', ', _subscribed_tables($sub, %opt));

	sql($sub, 'DROP SUBSCRIPTION ' . ($opt{name} // 'sub'), %opt);
	sql($sub, "TRUNCATE $tables", %opt) if $tables;
	return;
}

# A FROM clause with the subscription's rows of pg_subscription_rel.
sub _subscription_rels
{
	my (%opt) = @_;
	my $name = _literal($opt{name} // 'sub');
	return "pg_subscription_rel JOIN pg_subscription s " . "ON s.oid = srsubid AND subname = $name";
}

sub _subscribed_tables
{
	my ($sub, %opt) = @_;
	my $rels = _subscription_rels(%opt);
	return split /\n/, sql($sub, "SELECT srrelid::regclass FROM $rels ORDER BY 1", %opt);
}

=pod

=back

=head2 Waiting

=over

=item wait_until($what, $condition, %options)

Call C<$condition> until it returns true, and return that value.  C<$what> is for
the message on timeout; it may be a function that returns the text.

=cut

sub _poll
{
	my ($condition, %opt) = @_;
	my $deadline = time + ($opt{timeout} // $PostgreSQL::Test::Utils::timeout_default);

	for (my $pause = 0.005;; $pause = min($pause * 1.5, 0.1))
	{
		my $result = $condition->();
		return $result if $result;
		last if time > $deadline;
		sleep $pause;
	}
	return 0;
}

sub wait_until
{
	my ($what, $condition, %opt) = @_;
	return _poll($condition, %opt)
	  || croak 'timed out waiting for ' . (ref $what ? $what->() : $what);
}

=pod

=item wait_sql($node, $query, $expected, %options)

Wait until the query returns C<$expected> (default C<t>).  Errors count as "not
yet", so this also waits through a restart.

=cut

sub wait_sql
{
	my ($node, $query, $expected, %opt) = @_;
	my ($status, $stdout, $stderr);

	$expected //= 't';
	return wait_until(
		sub { "\"$expected\" from: $query\nlast result: $stdout$stderr\n" },
		sub {
			($status, $stdout, $stderr) =
			  $node->psql($opt{db} // 'postgres', $query);
			return $status == 0 && $stdout eq $expected;
		},
		%opt);
}

=pod

=item log_position($node)

The current end of the node's log.

=cut

sub log_position
{
	my ($node) = @_;
	return -s $node->logfile || 0;
}

=pod

=item wait_log($node, $pattern, $position, %options)

Wait for a match in the log after C<$position> (default 0).  Returns the position
just past the match.

=cut

sub wait_log
{
	my ($node, $pattern, $position, %opt) = @_;

	$position //= 0;
	return wait_until(
		"$pattern in " . $node->logfile,
		sub {
			slurp_file($node->logfile, $position) =~ $pattern
			  && $position + $+[0];
		},
		%opt);
}

=pod

=item wait_ready($subscriber, %options)

Wait until every table of the subscription, or each in the list C<tables>, is in
state C<r>.  Writes nothing on the publisher, so it does not help a stalled sync on.

=cut

sub wait_ready
{
	my ($sub, %opt) = @_;
	my $rels = _subscription_rels(%opt);
	my $chosen =
	  $opt{tables}
	  ? 'srrelid = ANY (' . _regclass_array(@{ $opt{tables} }) . ')'
	  : 'true';

	return wait_sql($sub, <<~"SQL", '', %opt);
		SELECT srsubstate, count(*), min(srrelid::regclass::text)
		FROM $rels WHERE srsubstate <> 'r' AND $chosen GROUP BY 1
		SQL
}

=pod

=item wait_caught_up($publisher, %options)

Wait until the apply worker has passed everything committed so far, asynchronous
commits included.

=cut

sub wait_caught_up
{
	my ($pub, %opt) = @_;
	my %pub_opt = _publisher_options(%opt);
	my $name = _literal($opt{name} // 'sub');

	my $lsn = sql($pub, <<~'SQL', %pub_opt);
		SELECT pg_is_in_recovery() AS standby \gset
		\if :standby
			SELECT pg_last_wal_replay_lsn();
		\else
			SET synchronous_commit = local;
			SELECT pg_logical_emit_message(true, 'flush', '');
		\endif
		SQL
	return wait_sql($pub, <<~"SQL", 't', %pub_opt);
		SELECT bool_and(replay_lsn >= '$lsn') FROM pg_stat_replication
		WHERE application_name = $name
		SQL
}

=pod

=back

=head2 Checks

=over

=item differing_tables($publisher, $subscriber, %options)

Wait for the apply worker, then compare the subscription's tables, or the list
C<tables>, as multisets over the publisher's columns.  Returns a line for each table
that differs, starting with its name.  Row filters and column lists are not applied.

=cut

sub differing_tables
{
	my ($pub, $sub, %opt) = @_;
	my %pub_opt = _publisher_options(%opt);
	my @tables =
	  $opt{tables} ? @{ $opt{tables} } : _subscribed_tables($sub, %opt);
	croak 'there are no tables to compare' unless @tables;

	wait_caught_up($pub, %opt);

	my $array = _regclass_array(@tables);
	my $digests = sql($pub, <<~"SQL", %pub_opt);
		SET log_statement = none;
		SELECT format(
			'SELECT %L, count(*), sum(hashtextextended(ROW(%s)::text, 0)) FROM %s %s;',
			c.oid::regclass,
			(SELECT string_agg(quote_ident(attname), ', ' ORDER BY attnum)
			 FROM pg_attribute
			 WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped),
			CASE WHEN relkind <> 'p' AND relhassubclass THEN 'ONLY' END, c.oid::regclass)
		FROM unnest($array) AS t (oid) JOIN pg_class c ON c.oid = t.oid
		SQL
	$digests = <<~"SQL";
		SET log_statement = none; SET client_encoding = UTF8; SET TimeZone = UTC;
		SET DateStyle = ISO; SET IntervalStyle = postgres;
		SET extra_float_digits = 3; SET bytea_output = hex;
		$digests
		SQL

	my @expected = split /\n/, sql($pub, $digests, %pub_opt);
	my @actual = split /\n/, sql($sub, $digests, %opt);
	return map { "$expected[$_] on the publisher, $actual[$_] here" }
	  grep { $expected[$_] ne $actual[$_] } 0 .. $#expected;
}

=pod

=item tables_equal_ok($publisher, $subscriber, $test_name, %options)

Test that C<differing_tables> finds nothing.

=cut

sub tables_equal_ok
{
	my ($pub, $sub, $test_name, %opt) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	return is(join("\n", differing_tables($pub, $sub, %opt)), '', "$test_name: contents are equal");
}

=pod

=item no_leftovers_ok($publisher, $subscriber, $test_name, %options)

Test that the pool's replication slots, its origins and the rows of
C<syncpool.slots> all go away.

=cut

sub no_leftovers_ok
{
	my ($pub, $sub, $test_name, %opt) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	my $left;
	_poll(
		sub {
			$left = sql($pub, <<~'PUBLISHER') . sql($sub, <<~'SUBSCRIBER', %opt);
				SELECT 'slot ' || slot_name || ';' FROM pg_replication_slots
				WHERE starts_with(slot_name, 'syncpool_')
				PUBLISHER
				SELECT 'origin ' || roname || ';' FROM pg_replication_origin
				WHERE starts_with(roname, 'syncpool_');
				SELECT $$SELECT 'record ' || slot_name || ';' FROM syncpool.slots$$
				FROM pg_extension WHERE extname = 'pg_syncpool' \gexec
				SUBSCRIBER
			return $left eq '';
		},
		%opt);
	return is($left, '', "$test_name: no slot or origin is left");
}

=pod

=item core_sync_unused_ok($subscriber, $test_name, %options)

Test that core's table synchronization worker has not started, since the log
position C<since> if given.

=cut

sub core_sync_unused_ok
{
	my ($sub, $test_name, %opt) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	my ($line) = slurp_file($sub->logfile, $opt{since} // 0) =~
	  /(logical replication table synchronization worker .* has started)/;
	return is($line, undef, "$test_name: core's sync worker never started");
}

=pod

=item sync_ok($publisher, $subscriber, $test_name, %options)

The usual end of a test: C<wait_ready>, then the three tests above.

=cut

sub sync_ok
{
	my ($pub, $sub, $test_name, %opt) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	wait_ready($sub, %opt);
	tables_equal_ok($pub, $sub, $test_name, %opt);
	no_leftovers_ok($pub, $sub, $test_name, %opt);
	core_sync_unused_ok($sub, $test_name, %opt);
	return;
}

=pod

=back

=head2 Background writers

=over

=item start_writers($publisher, \@tables, %options)

Start pgbench on tables shaped like those of C<create_tables>, and return a handle
once it is writing.  Each transaction changes several tables; some stay open for a
while, some roll back, some use savepoints.  Options: C<clients> (4), C<rate>
(transactions a second, 200; 0 is unlimited), C<long_ms> (300; 0 for no long
transactions), C<rows> (100, the ids to update and delete), C<settings> (such as
C<synchronous_commit=off>, separated by spaces).

=cut

my $writers_started = 0;

# Each client has its own ids, so clients never wait for each other.  Rows with
# a new id are not touched again, so no later change can hide a lost one.
sub _create_writer_function
{
	my ($pub, $name, $tables, %opt) = @_;
	my $array = _regclass_array(@$tables);

	sql($pub, <<~"SQL", %opt);
		CREATE SEQUENCE ${name}_calls;
		CREATE SEQUENCE IF NOT EXISTS writer_ids START 1000000000;
		CREATE FUNCTION $name(client int) RETURNS void LANGUAGE plpgsql AS \$\$
		DECLARE
			tables regclass[] := $array;
			tab regclass := tables[1 + floor(random() * cardinality(tables))];
			own_id int := 1 + client +
				$opt{clients} * floor(random() * $opt{rows} / $opt{clients});
			dice float := random();
		BEGIN
			PERFORM nextval('${name}_calls');
			EXECUTE format(CASE
				WHEN dice < 0.35 THEN 'INSERT INTO %s (id, n, note, at) VALUES '
					'(nextval(''writer_ids''), 0, md5(random()::text), now())'
				WHEN dice < 0.7 THEN 'UPDATE %s SET n = n + 1 WHERE id = \$1'
				WHEN dice < 0.85 THEN 'DELETE FROM %s WHERE id = \$1'
				ELSE 'INSERT INTO %s (id, n) VALUES (\$1, 0) ON CONFLICT DO NOTHING'
			END, tab) USING own_id;
		END \$\$;
		SQL
	return;
}

sub start_writers
{
	my ($pub, $tables, %given) = @_;
	my %opt = (clients => 4, rate => 200, long_ms => 300, rows => 100, %given);
	my $name = 'writer_' . ++$writers_started;
	_create_writer_function($pub, $name, $tables, %opt);

	my $write = "SELECT $name(:client_id), $name(:client_id);";
	my @scripts = (
		[ 70, 'BEGIN;', $write, $write, 'COMMIT;' ],
		[ 10, 'BEGIN;', $write, 'ROLLBACK;' ],
		[   18, 'BEGIN;', $write, 'SAVEPOINT a;',
			$write, 'ROLLBACK TO a;', 'SAVEPOINT b;', $write,
			'RELEASE b;', 'COMMIT;' ]);
	push @scripts, [ 2, 'BEGIN;', $write, "\\sleep $opt{long_ms} ms", $write, 'COMMIT;' ]
	  if $opt{long_ms};

	my @command = ('pgbench', '--no-vacuum', '--time=3600', "--client=$opt{clients}");
	push @command, "--rate=$opt{rate}" if $opt{rate};
	for my $i (0 .. $#scripts)
	{
		my ($weight, @lines) = @{ $scripts[$i] };
		my $file = $pub->basedir . "/${name}_$i.sql";
		append_to_file($file, join("\n", @lines, ''));
		push @command, "--file=$file\@$weight";
	}
	push @command, $pub->connstr($opt{db} // 'postgres');

	local $ENV{PGAPPNAME} = $name;
	local $ENV{PGOPTIONS} =
	  join(' ', map { "-c $_" } 'log_statement=none', split(' ', $opt{settings} // ''));
	my $writers = {
		node => $pub,
		name => $name,
		db => $opt{db},
		output => $pub->basedir . "/$name.out" };
	$writers->{process} =
	  IPC::Run::start(\@command, '<', \undef, '>&', $writers->{output});
	wait_writes($writers, 10);
	return $writers;
}

=pod

=item wait_writes($writers, $count)

Wait until the writers have attempted C<$count> more changes.

=cut

sub wait_writes
{
	my ($writers, $count) = @_;
	my ($node, $name, $db) = @$writers{qw(node name db)};
	my $goal = $count + sql($node, "SELECT last_value FROM ${name}_calls", db => $db);

	return wait_sql($node, "SELECT last_value >= $goal FROM ${name}_calls", 't', db => $db);
}

=pod

=item stop_writers($writers, %options)

Stop them and wait until their sessions are gone.  Dies if a client had failed,
unless C<< may_fail => 1 >> says that the test caused that.

=cut

sub stop_writers
{
	my ($writers, %opt) = @_;

	$writers->{process}->kill_kill;
	wait_sql($writers->{node}, <<~"SQL", '0');
		SELECT count(*) FROM pg_stat_activity
		WHERE application_name = '$writers->{name}'
		SQL

	my $output = slurp_file($writers->{output});
	croak "a background writer failed:\n$output"
	  if $output =~ /error/i && !$opt{may_fail};
	return;
}

=pod

=back

=head2 Stop points

=over

=item has_stop_points($subscriber)

Whether the library was built with C<STOP_POINTS=1>.  If not, the test should skip.

=cut

sub has_stop_points
{
	my ($sub) = @_;
	return sql($sub, "SELECT current_setting('syncpool.stop_points_compiled', true) IS NOT NULL")
	  eq 't';
}

# By stop point file: the log position from which to look for its message, and
# how often it has been cleared.
my (%armed_at, %times_cleared);

sub _stop_point_file
{
	my ($sub, $point) = @_;
	return $sub->data_dir . "/syncpool_stop/$point";
}

=pod

=item set_stop_point($subscriber, $point, $action, $table)

Arm a stop point.  C<$action> is C<wait> (the default), C<error>, C<fatal>,
C<error-always> or, for a guard, C<off>.  With C<$table>, only a batch that holds
that table is affected.

=cut

sub set_stop_point
{
	my ($sub, $point, $action, $table) = @_;
	my $file = _stop_point_file($sub, $point);
	my $draft = $sub->basedir . '/stop_point';

	mkdir $sub->data_dir . '/syncpool_stop';
	$armed_at{$file} = log_position($sub);
		append_to_file($draft,
		join(' ', $action // 'wait', $table // ()) . "\n" . ($times_cleared{$file} // 0));
	rename $draft, $file or croak "could not create \"$file\": $!";
	return;
}

=pod

=item wait_stop_point($subscriber, $point, %options)

Wait until a process reaches the point, and return its PID.  A further call waits
for the next arrival.

=cut

sub wait_stop_point
{
	my ($sub, $point, %opt) = @_;
	my $file = _stop_point_file($sub, $point);
	my $since = $armed_at{$file} // croak "stop point \"$point\" was not set";
	my $message = qr/\[(\d+)\] .*syncpool stop point "\Q$point\E" reached/;

	$armed_at{$file} = wait_log($sub, $message, $since, %opt);
	my ($pid) = slurp_file($sub->logfile, $since) =~ $message;
	return $pid;
}

=pod

=item clear_stop_point($subscriber, $point)

Disarm the point, which releases whoever waits at it.

=cut

sub clear_stop_point
{
	my ($sub, $point) = @_;
	my $file = _stop_point_file($sub, $point);

		$times_cleared{$file}++;
	unlink $file or $!{ENOENT} or croak "could not remove \"$file\": $!";
	return;
}

=pod

=back

=cut

1;
