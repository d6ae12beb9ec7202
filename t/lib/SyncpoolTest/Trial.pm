
=pod

=head1 NAME

SyncpoolTest::Trial - compare a sync through the pool with one through core

=head1 DESCRIPTION

A trial runs one sync through the pool and through core.  It has a database on the
publisher and two on the subscriber, of which only one has the extension.  SQL and
its results are in UTF8.

  my $trial = new_trial(new_trial_nodes(), 'keys');
  $trial->everywhere('CREATE TABLE t (id int PRIMARY KEY)');
  $trial->on_publisher('INSERT INTO t VALUES (1)');
  $trial->sync_ok(changes => 'UPDATE t SET id = 2');

=head1 FUNCTIONS

=cut

package SyncpoolTest::Trial;

use strict;
use warnings FATAL => 'all';

use Exporter 'import';
use PostgreSQL::Test::Utils;
use SyncpoolTest::Logs;
use SyncpoolTest::Nodes;
use SyncpoolTest::Sql;
use SyncpoolTest::StopPoints;
use SyncpoolTest::Subscriptions qw(wait_ready wait_caught_up);
use SyncpoolTest::Wait;
use Test::More;

our @EXPORT = qw(new_trial_nodes new_trial);

=pod

=over

=item new_trial_nodes()

A publisher and a subscriber.  The pool has one worker, so that a trial's tables
make one batch.  Skips the test file if there are no stop points.

=cut

sub new_trial_nodes
{
	my $sub = new_subscriber(start => 0, conf => <<~'CONF');
		syncpool.max_workers = 1
		max_worker_processes = 32
		max_logical_replication_workers = 20
		max_sync_workers_per_subscription = 4
		log_line_prefix = '%m [%p] %b %e '
		max_replication_slots = 40
		CONF
	$sub->append_conf('postgresql.conf', 'max_active_replication_origins = 40')
	  if major_version($sub) >= 18;
	$sub->start;
	sql($sub, 'CREATE EXTENSION pg_syncpool');

	plan skip_all => 'needs stop points' unless has_stop_points($sub);
	return (new_publisher(conf => "max_replication_slots = 40\nmax_wal_senders = 40"), $sub);
}

=pod

=item new_trial($publisher, $subscriber, $name, %options)

Create the databases C<$name>, C<${name}_pool> and C<${name}_core>.  Options:
C<pub_encoding> and C<sub_encoding>.  The items below are the methods of the result.

=cut

sub new_trial
{
	my ($pub, $sub, $name, %opt) = @_;
	my $self =
	  { pub => $pub, sub => $sub, name => $name, pool => "${name}_pool", core => "${name}_core" };
	my $create = "CREATE DATABASE %s TEMPLATE template0 ENCODING '%s';\n";

	sql($pub, sprintf($create, $name, $opt{pub_encoding} // 'UTF8'));
	sql($sub,
		join('', map { sprintf($create, $_, $opt{sub_encoding} // 'UTF8') } @$self{qw(pool core)})
		  . "\\connect $self->{pool}\nCREATE EXTENSION pg_syncpool");
	return bless $self, __PACKAGE__;
}

sub _run
{
	my ($node, $db, $sql) = @_;
	return sql($node, "SET client_encoding = UTF8;\n$sql", db => $db);
}

=pod

=item on_publisher($sql), on_subscribers($sql), everywhere($sql), query($sql)

Run SQL there.  C<query> runs it in the pool's database alone.

=cut

sub on_publisher
{
	my ($self, $sql) = @_;
	return _run($self->{pub}, $self->{name}, $sql);
}

sub on_subscribers
{
	my ($self, $sql) = @_;
	_run($self->{sub}, $_, $sql) for @$self{qw(pool core)};
	return;
}

sub everywhere
{
	my ($self, $sql) = @_;
	$self->on_publisher($sql);
	$self->on_subscribers($sql);
	return;
}

sub query
{
	my ($self, $sql) = @_;
	return _run($self->{sub}, $self->{pool}, $sql);
}

=pod

=item options($side)

The options that make the other helpers work on C<pool> or C<core>.

=cut

sub options
{
	my ($self, $side) = @_;
	return (pub_db => $self->{name}, db => $self->{$side}, name => $self->{$side});
}

=pod

=item subscribe(%options), unsubscribe()

Create or drop both subscriptions.  The options are those of the function
C<subscribe>, and C<before>, SQL to run on each before it is enabled, in which
C<:sub> stands for its name.

=cut

sub subscribe
{
	my ($self, %opt) = @_;

	$opt{with} = join(', ', 'enabled = false', $opt{with} // ()) if $opt{before};
	for my $side (qw(pool core))
	{
		SyncpoolTest::Subscriptions::subscribe(@$self{qw(pub sub)}, %opt, $self->options($side));
		_run($self->{sub}, $self->{$side}, "\\set sub $self->{$side}\n$opt{before}")
		  if $opt{before};
	}

	# Only now, as the statements for one side may change roles that both use.
	$self->on_subscribers('ALTER SUBSCRIPTION :DBNAME ENABLE') if $opt{before};
	return;
}

sub unsubscribe
{
	my ($self) = @_;
	_run($self->{sub}, $_, "DROP SUBSCRIPTION $_") for @$self{qw(pool core)};
	return;
}

=pod

=item hold(%options), release()

C<hold> subscribes, and returns once core has synced every table while the pool has
only copied them.  What is published before C<release> goes through its catch-up.

=cut

sub hold
{
	my ($self, %opt) = @_;

	set_stop_point($self->{sub}, 'after-copy-commit');
	$self->subscribe(%opt);
	wait_sql($self->{sub},
		"SELECT string_agg(DISTINCT srsubstate::text, '') FROM pg_subscription_rel",
		'f', $self->options('pool'));
	wait_ready($self->{sub}, $self->options('core'));
	return;
}

sub release
{
	my ($self) = @_;
	clear_stop_point($self->{sub}, 'after-copy-commit');
	return;
}

# By table: its rows in order, each with its partition's name, long ones hashed.
sub _contents
{
	my ($self, $side) = @_;
	my $lines = _run($self->{sub}, $self->{$side}, <<~'SQL');
		SET extra_float_digits = 3;
		SELECT set_config('client_encoding', getdatabaseencoding(), false) \gset
		SELECT format($$SELECT %L || E'\t' || coalesce(json_agg(r ORDER BY r)::text, '[]')
			FROM (SELECT CASE WHEN length((t.*)::text) > 200 THEN md5((t.*)::text)
				ELSE (t.*)::text END FROM ONLY %s t) s (r)$$,
			to_json(oid::regclass::text), oid::regclass)
		FROM pg_class WHERE relkind = 'r' AND relpersistence = 'p' AND oid >= 16384 \gexec
		SQL
	return { map { split /\t/, $_, 2 } split /\n/, $lines };
}

=pod

=item same_rows_ok($test_name)

Test that each table and each partition holds the same rows in both databases.

=cut

sub same_rows_ok
{
	my ($self, $test_name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	return is_deeply(
		$self->_contents('pool'),
		$self->_contents('core'),
		"$self->{name}: the same rows as core $test_name");
}

=pod

=item sync_ok(%options)

Compare the rows after the copy, and again after the SQL in C<changes> has gone
through catch-up, with no error on the way.  Then unsubscribe.  Further options are
those of C<subscribe>.

=cut

sub sync_ok
{
	my ($self, %opt) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;
	my $since = log_position($self->{sub});

	$self->hold(%opt);
	$self->same_rows_ok('after the copy');

	$self->on_publisher($opt{changes});
	$self->release;
	wait_ready($self->{sub}, $self->options('pool'));
	wait_caught_up($self->{pub}, $self->options($_)) for qw(pool core);
	$self->same_rows_ok('after catch-up');
	is_deeply([ $self->errors('pool', $since) ], [], "$self->{name}: no error");
	$self->unsubscribe;
	return;
}

=pod

=item errors($side, $log_position)

The distinct errors that the pool's workers, or core's, have logged, each as its
SQLSTATE and the first line of its message.

=cut

sub errors
{
	my ($self, $side, $since) = @_;
	my $worker = $side eq 'pool' ? 'syncpool worker' : 'logical replication (?:\w+ )?worker';
	my $log = slurp_file($self->{sub}->logfile, $since);
	my %seen;

	$seen{"$1 $2"} = 1 while $log =~ /\] $worker (\w{5}) ERROR:  (.*)/g;

	# Core's apply worker can restart before its last walsender has gone.
	my @errors = sort grep { $side eq 'pool' || !/is active for PID/ } keys %seen;
	return @errors;
}

=pod

=back

=cut

1;
