# DDL during a table's sync: what harms the copy starts it over, and nothing else does

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use SyncpoolTest;
use Test::More;

my $sub = new_subscriber(conf => <<~'CONF');
	max_sync_workers_per_subscription = 1
	syncpool.auto_analyze = off
	timezone = 'America/New_York'
	CONF
plan skip_all => 'needs stop points' unless has_stop_points($sub);
my $pub = new_publisher(conf => 'autovacuum = off');

my $columns = '(id int, n int, note text)';

# Types that hold an enum, each with a value.
my %typed = (
	enum => [ 'e', 'a' ],
	array => [ 'e[]', '{a}' ],
	domain => [ 'd', 'a' ],
	multirange => [ 'r_multirange', '{[a,a]}' ],
	composite => [ 'c[]', '{"(a,1)"}' ]);

sub typed
{
	my ($shape) = @_;
	my ($type, $value) = @{ $typed{$shape} };

	return <<~"SQL" . "CREATE TABLE # (id int, n int, v $type DEFAULT '$value')";
		CREATE TYPE e AS ENUM ('a', 'z'); CREATE DOMAIN d AS e;
		CREATE TYPE r AS RANGE (subtype = e); CREATE TYPE c AS (label d, k int);
		SQL
}

my %shapes = (
	plain => "CREATE TABLE # $columns",
	full => "CREATE TABLE # $columns; ALTER TABLE # REPLICA IDENTITY FULL",
	numbers => 'CREATE TABLE # (id int, n int, note int)',
	narrow => 'CREATE TABLE # (id int, n int)',
	stamped => 'CREATE TABLE # (id int, n int, at timestamp DEFAULT \'2020-01-01 12:00\')',
	(map { $_ => typed($_) } keys %typed),
	parted => "CREATE TABLE # $columns PARTITION BY RANGE (id);"
	  . 'CREATE TABLE #_1 PARTITION OF # FOR VALUES FROM (0) TO (100)');
my $rows = 'SELECT g, g FROM generate_series(101, 140) g';
my $bound = 'FOR VALUES FROM (100) TO (200)';
my $count = 0;

sub named
{
	my ($sql, $name) = @_;
	return $sql =~ s/#/$name/gr;
}

# Each case has a table "s#.#" in a schema of its own, and a publication "#" of its own.
# Its statements run on the publisher, and those in "local" on the subscriber.  Those in
# "first" and "local_first" come before the sync.
sub prepare
{
	my ($case) = @_;
	my $name = $case->{name} = 'c' . ++$count;
	my $shape = $case->{shape} // 'plain';
	my $members = $case->{members} // 'TABLE #';
	my $create = named("CREATE SCHEMA s#; SET search_path = s#; $shapes{$shape};", $name);

	sql($sub,
			$create
		  . ($case->{local_first} ? named("$case->{local_first};", $name) : '')
		  . ($shape eq 'parted' ? named('CREATE TABLE #_d PARTITION OF # DEFAULT', $name) : ''));
	return $create . named(<<~"SQL", $name);
		INSERT INTO # SELECT g, g FROM generate_series(1, 40) g;
		@{[ $case->{first} // '' ]};
		CREATE PUBLICATION # FOR $members WITH (publish_via_partition_root);
		SQL
}

sub act
{
	my (@cases) = @_;

	for my $case (@cases)
	{
		sql($sub, named("SET search_path = s#; $case->{local}", $case->{name})) if $case->{local};
		sql($pub, named("SET search_path = s#; $case->{sql}", $case->{name})) if $case->{sql};
	}
	return;
}

# Syncs the cases' tables in one batch, with their DDL at a stop point.  Returns for each
# whether it ends equal, and why it was started over, if it was.
sub outcomes
{
	my ($point, @cases) = @_;
	my $since = log_position($sub);

	sql($pub, join '', map { prepare($_) } @cases);
	hold_at($pub, $sub, $point, undef, publication => join(', ', map { $_->{name} } @cases));
	act(@cases);
	clear_stop_point($sub, $point);
	wait_ready($sub);

	my $differing = join "\n", differing_tables($pub, $sub);
	my $log = PostgreSQL::Test::Utils::slurp_file($sub->logfile, $since);
	sql($sub, 'DROP SUBSCRIPTION sub');
	return map {
		[   $differing =~ /^s$_->{name}\./m ? 'wrong' : 'exact',
			($log =~ /\.$_->{name}" will be copied again, as (.*)/)[0] ]
	} @cases;
}

my $swap_labels = join '', map { "ALTER TYPE e RENAME VALUE $_;" } "'a' TO 'x'", "'z' TO 'a'",
  "'x' TO 'z'";
my $zoned = "SET timezone = 'UTC'; ALTER TABLE # ALTER at TYPE timestamptz";

# Those that "online" marks need no lock that a copy holds.  Those with "always"
# start over even without a comparison.
my @harmful = (
	{   what => 'dropped and created again',
		members => 'TABLES IN SCHEMA s#',
		sql => "DROP TABLE #; $shapes{plain}; INSERT INTO # VALUES (-1)",
		why => 'it was dropped on the publisher' },
	{   what => 'swapped with another table',
		members => 'TABLES IN SCHEMA s#',
		sql => 'CREATE TABLE x (LIKE #); ALTER TABLE # RENAME TO y; ALTER TABLE x RENAME TO #',
		why => 'its name has passed' },
	{   what => 'unpublished for a write',
		online => 1,
		sql => 'ALTER PUBLICATION # DROP TABLE #; INSERT INTO # VALUES (0);'
		  . 'ALTER PUBLICATION # ADD TABLE #',
		why => 'the way it is published' },
	{   what => 'inserts unpublished for a write',
		online => 1,
		sql => "ALTER PUBLICATION # SET (publish = 'update'); INSERT INTO # VALUES (0);"
		  . "ALTER PUBLICATION # SET (publish = 'insert, update, delete, truncate')",
		why => 'the way it is published' },
	{   what => 'out of its schema for a write',
		members => 'TABLES IN SCHEMA s#',
		sql => 'ALTER TABLE # SET SCHEMA public; INSERT INTO public.# VALUES (0);'
		  . 'ALTER TABLE public.# SET SCHEMA s#',
		why => 'the way it is published' },
	(   map {
			{   what => "unlogged for a write ($_)",
				shape => $_,
				members => 'TABLES IN SCHEMA s#',
				sql =>
				  'ALTER TABLE # SET UNLOGGED; INSERT INTO # VALUES (0); ALTER TABLE # SET LOGGED',
				why => 'it was rewritten' },
			  { what => "values rewritten ($_)",
				shape => $_,
				sql => 'ALTER TABLE # ALTER n TYPE int USING n + 1',
				why => 'its column "n" was added or altered' },
			  { what => "truncated and unlogged in one transaction ($_)",
				shape => $_,
				members => 'TABLES IN SCHEMA s#',
				sql =>
				  "BEGIN; TRUNCATE #; ALTER TABLE # SET UNLOGGED; INSERT INTO # $rows; ALTER TABLE # SET LOGGED; COMMIT",
				always => $_ eq 'narrow',
				why => $_ eq 'narrow' ? 'it was truncated' : 'it was rewritten' }
		} qw(plain narrow)),
	{   what => 'a column replaced',
		sql => 'ALTER TABLE # DROP n, ADD n int',
		why => 'its column "n" was dropped' },
	{   what => 'a column added, filled, dropped and added again',
		local_first => 'ALTER TABLE # ADD more int',
		sql => 'ALTER TABLE # ADD more int; INSERT INTO # VALUES (0, 0, NULL, 7);'
		  . 'ALTER TABLE # DROP more; ALTER TABLE # ADD more int',
		why => 'its column "more" was added' },
	{   what => 'a default that VACUUM FULL writes into the rows',
		local => 'ALTER TABLE # ADD more int',
		sql =>
		  'ALTER TABLE # ADD more int DEFAULT 5; ALTER TABLE # ALTER more DROP DEFAULT; VACUUM FULL #',
		why => 'its column "more" was added' },
	{   what => 'a time zone added without a rewrite',
		shape => 'stamped',
		local => $zoned,
		sql => "INSERT INTO # VALUES (0); $zoned",
		why => 'its column "at" was added or altered' },
	(   map {
			{   what => "labels swapped ($_)",
				shape => $_,
				online => 1,
				local => $swap_labels,
				sql => "INSERT INTO # VALUES (0); $swap_labels",
				why => 'the type of one of its columns was altered' },
			  { what => "labels swapped there before the copy, and here after it ($_)",
				shape => $_,
				first => $swap_labels,
				local => $swap_labels,
				why => 'its column "v", or that column\'s type, was altered here' }
		} sort keys %typed),
	{   what => 'an attribute of a composite type replaced',
		shape => 'composite',
		sql => 'ALTER TYPE c DROP ATTRIBUTE k, ADD ATTRIBUTE k int',
		why => 'the type of one of its columns was altered' },
	{   what => 'a column added with another default than here',
		local => 'ALTER TABLE # ADD more int',
		sql => 'ALTER TABLE # ADD more int DEFAULT 7',
		why => 'its column "more" was added' },
	{   what => 'a column added with a default that is gone here',
		local_first =>
		  'ALTER TABLE # ADD more int DEFAULT 7; ALTER TABLE # ALTER more DROP DEFAULT',
		sql => 'ALTER TABLE # ADD more int DEFAULT 7; ALTER TABLE # ALTER more DROP DEFAULT',
		why => 'its column "more" was added' },
	{   what => 'a default that only the partitions remember',
		shape => 'parted',
		local => 'ALTER TABLE # ADD more int',
		sql => 'ALTER TABLE # ADD more int DEFAULT 7; ALTER TABLE # ALTER more DROP DEFAULT',
		why => 'its column "more" was added' },
	{   what => 'a partition attached with rows',
		shape => 'parted',
		online => 1,
		sql =>
		  "CREATE TABLE x $columns; INSERT INTO x $rows; ALTER TABLE # ATTACH PARTITION x $bound",
		why => 'a partition that holds rows' },
	{   what => 'a partition created, filled and attached in one transaction',
		shape => 'parted',
		online => 1,
		sql => "BEGIN; CREATE TABLE x $columns; INSERT INTO x $rows;"
		  . "ALTER TABLE # ATTACH PARTITION x $bound; COMMIT",
		why => 'a partition that holds rows' },
	{   what => 'a partitioned table attached with rows',
		shape => 'parted',
		online => 1,
		sql =>
		  "CREATE TABLE x $columns PARTITION BY RANGE (id); CREATE TABLE y PARTITION OF x DEFAULT;"
		  . "INSERT INTO x $rows; ALTER TABLE # ATTACH PARTITION x $bound",
		why => 'a partition that holds rows' },
	{   what => 'a partition detached for a write',
		shape => 'parted',
		sql => 'ALTER TABLE # DETACH PARTITION #_1; INSERT INTO #_1 VALUES (0);'
		  . 'ALTER TABLE # ATTACH PARTITION #_1 FOR VALUES FROM (0) TO (100)',
		why => 'one of its partitions was detached' },
	{   what => 'a partition truncated',
		shape => 'parted',
		sql => 'TRUNCATE #_1',
		why => 'it was rewritten or truncated' },
	{   what => 'a partition truncated after its root',
		shape => 'parted',
		sql => 'BEGIN; TRUNCATE #; INSERT INTO # VALUES (0); TRUNCATE #_1; COMMIT',
		always => 1,
		why => 'it was truncated' },
	{   what => 'a partition created, filled and truncated in one transaction',
		shape => 'parted',
		sql =>
		  "BEGIN; SAVEPOINT s; CREATE TABLE x PARTITION OF # $bound; INSERT INTO # $rows; TRUNCATE x; COMMIT",
		why => 'a partition was added and written to' },
	{   what => 'a partition created unlogged',
		shape => 'parted',
		sql =>
		  "BEGIN; CREATE UNLOGGED TABLE x PARTITION OF # $bound; INSERT INTO # $rows; ALTER TABLE x SET LOGGED; COMMIT",
		why => 'a new partition is unlogged, or was rewritten' },
	{   what => 'a partition created, filled and truncated',
		shape => 'parted',
		sql => "CREATE TABLE x PARTITION OF # $bound; INSERT INTO # $rows; TRUNCATE x",
		why => 'a new partition is unlogged, or was rewritten or truncated' },
	{   what => 'a partition created, filled and dropped',
		shape => 'parted',
		sql => "CREATE TABLE x PARTITION OF # $bound; INSERT INTO # $rows; DROP TABLE x",
		why => 'one of its partitions was detached or dropped' },
	(   map {
			{   what => "$_ under another name for a write",
				local => 'ALTER TABLE # ADD more text',
				sql =>
				  "ALTER TABLE # RENAME $_ TO more; INSERT INTO # VALUES (0, 0, '0'); ALTER TABLE # RENAME more TO $_",
				why => 'its column "more" was added or altered' }
		} qw(n note)),
	{   what => 'columns swapped here',
		local =>
		  'ALTER TABLE # RENAME n TO x; ALTER TABLE # RENAME note TO n; ALTER TABLE # RENAME x TO note',
		shape => 'numbers',
		why => 'its column "n", or that column\'s type, was altered here' },
	{   what => 'truncated here',
		local => 'TRUNCATE #',
		why => 'it was rewritten or truncated here' },
	{   what => 'a column replaced here',
		local => 'ALTER TABLE # DROP n, ADD n int',
		why => 'its column "n", or that column\'s type, was altered here' });

my $write = 'INSERT INTO # VALUES (0)';
my @harmless = (
	{ what => 'ANALYZE', sql => 'ANALYZE #' },
	{ what => 'GRANT', sql => 'GRANT SELECT ON # TO PUBLIC' },
	{ what => 'an index', sql => 'CREATE INDEX ON # (n)' },
	{   what => 'another table',
		sql => 'CREATE TABLE x (); ALTER PUBLICATION # ADD TABLE x; DROP TABLE x' },
	{ what => 'VACUUM FULL', sql => "VACUUM FULL #; $write" },
	{ what => 'TRUNCATE', sql => "TRUNCATE #; $write" },
	{   what => 'a column of its own here',
		local => 'ALTER TABLE # ADD more int DEFAULT 7',
		sql => $write },
	{   what => 'a column that comes and goes without a write',
		sql => "ALTER TABLE # ADD more int; ALTER TABLE # DROP more; $write" },
	{   what => 'a type that the table does not use',
		shape => 'enum',
		sql => "ALTER TYPE c ADD ATTRIBUTE more int; $write" },
	{   what => 'a partition created and filled',
		shape => 'parted',
		sql => "CREATE TABLE x PARTITION OF # $bound; INSERT INTO # $rows" },
	{   what => 'an empty partition attached',
		shape => 'parted',
		sql => "CREATE TABLE x $columns; ALTER TABLE # ATTACH PARTITION x $bound" });

sub started_over_ok
{
	my ($point, @cases) = @_;
	my @outcomes = outcomes($point, @cases);

	like(
		join(': ', map { $_ // '' } @{ shift @outcomes }),
		qr/^exact: \Q$_->{why}\E/,
		"$point: $_->{what}") for @cases;
	return;
}

started_over_ok('after-snapshot', grep { $_->{online} } @harmful);
started_over_ok('after-copy-commit', @harmful);
started_over_ok('before-cutover', @harmful);

my @outcomes = outcomes('after-copy-commit', @harmless);
is_deeply(shift @outcomes, ['exact'], "harmless: $_->{what}") for @harmless;

set_stop_point($sub, 'fingerprint', 'off');
my @by_fingerprint = grep { !$_->{always} } @harmful;
@outcomes = outcomes('after-copy-commit', @by_fingerprint);
is((shift @outcomes)->[0], 'wrong', "unguarded: $_->{what}") for @by_fingerprint;
clear_stop_point($sub, 'fingerprint');

# pgoutput sends this update as an insert that lacks the large value.
{
	my $case = {
		members => 'TABLE # WHERE (id >= 0)',
		first => 'ALTER TABLE # ALTER note SET STORAGE EXTERNAL',
		sql => <<~'SQL' };
		INSERT INTO # VALUES (-1, 0, repeat('x', 5000)); UPDATE # SET id = 0 WHERE id = -1
		SQL
	local $shapes{plain} = 'CREATE TABLE # (id int PRIMARY KEY, n int, note text)';

	started_over_ok('after-copy-commit',
		{ %$case, what => 'a row enters the filter', why => 'a row has entered its row filter' });
	set_stop_point($sub, 'whole-rows', 'off');
	is((outcomes('after-copy-commit', $case))[0][0], 'wrong', 'unguarded: its value is lost');
	clear_stop_point($sub, 'whole-rows');
}

# The fingerprint is compared by a worker that did not take it.
{
	my $case = { %{ $harmful[2] } };

	sql($pub, prepare($case));
	my $worker = hold_at($pub, $sub, 'after-copy-commit', undef, publication => $case->{name});
	act($case);
	terminate_process($sub, $worker);
	clear_stop_point($sub, 'after-copy-commit');
	sync_ok($pub, $sub, 'after a restart of the worker');
	sql($sub, 'DROP SUBSCRIPTION sub');
}

# An ATTACH PARTITION is open when the cutover looks.
for my $guarded (1, 0)
{
	my $case = { shape => 'parted' };
	my $session = open_session($pub);

	set_stop_point($sub, 'open-ddl', 'off') unless $guarded;
	sql($pub, prepare($case));
	hold_at($pub, $sub, 'before-cutover', undef, publication => $case->{name});
	$session->query_safe(named(<<~"SQL", $case->{name}));
		SET search_path = s#; CREATE TABLE x $columns; INSERT INTO x $rows;
		BEGIN; ALTER TABLE # ATTACH PARTITION x $bound;
		SQL
	clear_stop_point($sub, 'before-cutover');
	wait_sql($sub,
		"SELECT waiting_for ~ 'may be altering table' OR tables_ready = 1 FROM syncpool.progress");
	$session->query_safe('COMMIT');
	$session->quit;
	wait_ready($sub);
	is( scalar differing_tables($pub, $sub),
		$guarded ? 0 : 1,
		$guarded ? 'the cutover waits for open DDL' : 'unguarded: its rows are missing');
	sql($sub, 'DROP SUBSCRIPTION sub');
	clear_stop_point($sub, 'open-ddl');
}

# Inserts come to be published between two inserts of one transaction.
for my $point ('before-record', 'before-snapshot', 'after-snapshot')
{
	my $session = open_session($pub);
	my ($table) = create_tables($pub, $sub, prefix => 'straddled' . ++$count . '_');

	sql($pub, "CREATE DATABASE d$count");
	sql($pub,
		"CREATE TABLE $table (id int); CREATE PUBLICATION pub FOR ALL TABLES WITH (publish = 'update')",
		db => "d$count");
	$session->query_safe("\\connect d$count");
	hold_at($pub, $sub, $point, undef, pub_db => "d$count");
	$session->query_safe("BEGIN; INSERT INTO $table VALUES (1)");
	sql($pub, "ALTER PUBLICATION pub SET (publish = 'insert, update')", db => "d$count");
	$session->query_safe("INSERT INTO $table VALUES (2)");
	clear_stop_point($sub, $point);
	wait_sql($sub,
		"SELECT waiting_for ~ 'has written to' OR tables_ready = 1 FROM syncpool.progress");
	$session->query_safe('COMMIT');
	$session->quit;
	sync_ok($pub, $sub, "publish changes under an open transaction, $point", pub_db => "d$count");
	sql($sub, 'DROP SUBSCRIPTION sub');
}

# A copy is not thrown away while there can be no other.
for my $case (
	{   sql => 'ALTER PUBLICATION # DROP TABLE #',
		cure => "$write; ALTER PUBLICATION # ADD TABLE #",
		error => "is not in the subscription''s publications" },
	{   sql => 'DROP TABLE #',
		cure => "$shapes{plain}; ALTER PUBLICATION # ADD TABLE #",
		error => 'not found on publisher' },
	{   sql => 'ALTER TABLE # RENAME TO x',
		cure => 'ALTER TABLE x RENAME TO #',
		error => 'has been renamed on the publisher' })
{
	sql($pub, prepare($case));
	hold_at($pub, $sub, 'after-copy-commit', undef, publication => $case->{name});
	act($case);
	clear_stop_point($sub, 'after-copy-commit');
	wait_sql($sub, "SELECT last_error ~ '$case->{error}' FROM syncpool.tables");
	is(sql($sub, named('SELECT count(*) FROM s#.#', $case->{name})),
		40, "$case->{sql}: the table fails, and keeps its rows");
	act({ name => $case->{name}, sql => $case->{cure} });
	sql($sub, "SELECT syncpool.retry('sub')");
	sync_ok($pub, $sub, '... until that is put right');
	sql($sub, 'DROP SUBSCRIPTION sub');
}

done_testing();
