# A publisher behind PgBouncer
#
# Needs PgBouncer

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use PostgreSQL::Test::Utils;
use SyncpoolTest;
use SyncpoolTest::Bouncer;
use Test::More;

plan skip_all => 'SYNCPOOL_PGBOUNCER does not name a PgBouncer of 1.23 or later'
  unless $ENV{SYNCPOOL_PGBOUNCER};

my $pub = new_publisher();
my $sub = new_subscriber(conf => <<~'CONF');
	syncpool.split_threshold = 1MB
	syncpool.defer_indexes_threshold = 1MB
	CONF

sub bouncer_with
{
	my ($settings) = @_;
	return (start_bouncer($pub, 'postgres', 'mover', $settings))[0];
}

sub through
{
	my ($conninfo, $sql) = @_;
	return $pub->safe_psql('postgres', $sql, connstr => "$conninfo dbname=postgres");
}

my @tables = create_tables($pub, $sub, count => 6, keyless => 2);
create_tables($pub, $sub, prefix => 'large', rows => 40_000);

# The enum makes it travel as text.
sql($_, <<~'SQL') for $pub, $sub;
	CREATE TYPE mood AS ENUM ('good');
	CREATE TABLE forms (id serial PRIMARY KEY, f float8, d date, i interval, m mood)
	SQL
sql($pub, <<~'SQL');
	INSERT INTO forms (f, d, i, m)
	VALUES (0.30000000000000004, '2020-03-04', '-1 day -2 hours', 'good');
	CREATE ROLE mover LOGIN REPLICATION IN ROLE pg_read_all_data;
	ALTER ROLE mover SET extra_float_digits = 0;
	ALTER ROLE mover SET datestyle = 'SQL, DMY';
	ALTER ROLE mover SET intervalstyle = sql_standard;
	ALTER ROLE mover SET statement_timeout = '1h'
	SQL

for my $case (
	[ 'session mode', 'pool_mode = session' ],
	[ 'transaction mode', 'pool_mode = transaction' ],
	[   'transaction mode, with options dropped and names changed',
		"pool_mode = transaction\nignore_startup_parameters = options\napplication_name_add_host = 1"
	])
{
	my ($what, $settings) = @$case;
	my $conninfo = bouncer_with($settings);
	my $since = log_position($sub);

	hold_at($pub, $sub, 'after-snapshot', 't1', conninfo => $conninfo) if has_stop_points($sub);
	subscribe($pub, $sub, conninfo => $conninfo) unless has_stop_points($sub);
	change_rows($pub, @tables);
	clear_stop_point($sub, 'after-snapshot');
	sync_ok($pub, $sub, $what);

	is( sql($sub, "SELECT f, d, i = '-1 day -2 hours' FROM forms"),
		'0.30000000000000004|2020-03-04|t',
		"$what: values arrive exactly");
	is(log_count($sub, qr/ERROR: /, $since), 0, "$what: no attempt has failed");
	is(sql($sub, "SELECT string_agg(DISTINCT result, ' ') FROM syncpool.verify('sub')"),
		'equal', "$what: verify works");
	is(sql($sub, "SELECT problem FROM syncpool.check('sub') WHERE severity = 'error'"),
		'', "$what: check finds no error");
	is(sql($sub, "SELECT last_value FROM syncpool.sync_sequences('sub')"),
		1, "$what: sync_sequences works");

	# Round robin takes these to each backend that the pooler has kept.
	my %seen = map { $_ => 1 } split /\n/,
	  through($conninfo,
		"SELECT current_setting('statement_timeout'), current_setting('search_path');\n" x 10);
	is(join(' ', keys %seen), '1h|"$user", public',
		"$what: other clients get none of our settings");

	unsubscribe($sub);
	stop_bouncer();
}

# The apply worker takes one, which leaves too few.
my $since = log_position($sub);
reload_settings($sub, wal_receiver_timeout => '1500ms');
subscribe($pub, $sub, conninfo => bouncer_with('max_db_connections = 2'));
wait_log($sub, qr/pooler is in between, it may be out of server connections/, $since);
unlike(table_states($sub), qr/[fsr]/, 'a pooler with too few connections: refused with the cause');

done_testing();
