# Random tables: the direct path, the ordinary path and the server's COPY give the same
# rows or the same error, and what is stored stands up to a crash and to a promotion
#
# SYNCPOOL_SEED chooses other tables, and SYNCPOOL_TABLES how many.

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use List::Util qw(shuffle);
use PostgreSQL::Test::Cluster;
use SyncpoolTest;
use Test::More;

my $seed = $ENV{SYNCPOOL_SEED} // 1;
my $ntables = $ENV{SYNCPOOL_TABLES} // 24;
note "seed $seed";
srand $seed;

my $conf = <<~'CONF';
	syncpool.auto_analyze = off
	syncpool.idle_timeout = 100ms
	max_locks_per_transaction = 256
	maintenance_work_mem = 1MB
	autovacuum = off
	CONF
my $pub = new_publisher(conf => 'log_statement = none');
my $sub = new_subscriber(
	initdb => ['--data-checksums'],
	conf => "$conf wal_consistency_checking = 'heap,heap2'");
my $minimal = new_subscriber(name => 'minimal', conf => <<~"CONF");
	$conf
	wal_level = minimal
	max_wal_senders = 0
	wal_skip_threshold = 0
	CONF

my @collations = create_collations($sub);
create_collations($minimal);

my $types = <<~'SQL';
	CREATE TYPE mood AS ENUM ('calm', 'wild');
	ALTER TYPE mood ADD VALUE 'asleep' BEFORE 'calm';
	CREATE DOMAIN amount AS int CHECK (VALUE > -2000000);
	CREATE TYPE pair AS (a int, b text);
	SQL

# Values come from g, the row's number, and r, a random integer of either sign.
my $long = "(SELECT string_agg(md5((g + i)::text), '') FROM generate_series(1, abs(r) % 300) i)";
my @kinds = (
	{ type => 'bool', value => 'r > 0' },
	{ type => 'int2', value => 'r % 32768' },
	{ type => 'int4', value => 'r % 50', local => [qw(int4 int4 int8 amount)] },
	{ type => 'int8', value => 'r * 4000000000000' },
	{ type => 'float8', value => "CASE r % 9 WHEN 0 THEN 'NaN' ELSE r / 7::float8 END" },
	{ type => 'numeric', value => 'r / 7.0', local => [ 'numeric', 'numeric(12, 2)' ] },
	{ type => 'numeric', value => 'r * 0.01', local => [ 'numeric(12, 2)', 'numeric(12, -1)' ] },
	{ type => 'float4', value => 'r / 7::float4' },
	{ type => 'date', value => "CASE r % 9 WHEN 0 THEN 'infinity' ELSE date '2000-01-01' + r END" },
	{   type => 'timestamptz',
		value => "CASE r % 9 WHEN 0 THEN '-infinity' ELSE to_timestamp(r * 1.000001) END",
		local => [ 'timestamptz', 'timestamptz(1)' ] },
	{ type => 'uuid', value => 'md5(r::text)::uuid' },
	{   type => 'text',
		value => "'same start ' || (r % 999) || repeat(U&'\\00E9', abs(r) % 3)",
		local => [ 'text', map { "text COLLATE $_" } @collations ] },
	(   {   type => 'text',
			value => "translate(r::text, '-0123456', U&'\\0416 chC\\00DFa-')",
			local => [ map { ("text COLLATE $_", "varchar COLLATE $_") } @collations ] }) x 4,
	{ type => 'text', value => 'substr(md5(r::text), 1, abs(r) % 33)' },
	{ type => 'varchar', value => "r || '          '", local => [ 'varchar', 'varchar(9)' ] },
	{ type => 'char(9)', value => 'r' },
	{ type => 'bytea', value => 'substr(sha256(int4send(r)), 1, abs(r) % 20)' },
	{ type => 'mood', value => "('{calm,wild,asleep}'::mood[])[abs(r) % 3 + 1]" },
	{ type => 'amount', value => 'r' },
	{ type => 'int4[]', value => 'ARRAY[r % 9, NULL, g]', method => 'gin' },
	{ type => 'jsonb', value => "jsonb_build_object('k' || r % 9, g)", method => 'gin' },
	{ type => 'point', value => 'point(r, g)', method => 'gist' },
	{ type => 'pair', value => 'ROW(r, NULL)::pair' },
	{ type => 'text', value => "CASE WHEN r % 9 = 0 THEN $long ELSE '' END", method => 'hash' },
	{ type => 'text', value => "repeat('x', abs(r) % 9000)", method => 'hash' });

# What the subscriber has that the publisher has not.
my @extras = (
	"extra text DEFAULT 'local'",
	'extra int',
	'extra amount NOT NULL DEFAULT 7',
	'extra int8 GENERATED ALWAYS AS (id * 2) STORED',
	'extra text GENERATED ALWAYS AS (repeat(md5(id::text), id % 200)) STORED');

# At most one of these is given to a table, and only the row with id 77 breaks it.
my @violations = (
	'ALTER TABLE %t ADD CHECK (id <> 77)',
	'ALTER TABLE %t ALTER odd SET NOT NULL',
	'ALTER TABLE %t ALTER word TYPE varchar(3)',
	'ALTER TABLE %t ALTER low TYPE amount',
	'ALTER TABLE %t ALTER feeling TYPE few_moods USING NULL',
	'CREATE INDEX ON %t ((1 / (id - 77)))',
	'CREATE UNIQUE INDEX ON %t (twin)',
	'CREATE UNIQUE INDEX ON %t (twin DESC, (word IS NULL)) WHERE id > 5',
	'ALTER TABLE %t ADD EXCLUDE (twin WITH =)');

sub random_index
{
	my ($table, @columns) = @_;
	my ($first, @others) = shuffle @columns;
	my $where = one_of('', '', '', ' WHERE id % 3 = 0');

	return "CREATE INDEX ON $table USING $first->{method} ($first->{name})$where;"
	  if $first->{method};

	my @keys =
	  map { $_->{name} . one_of('', '', ' DESC', ' NULLS FIRST', ' DESC NULLS LAST') } $first,
	  grep { !$_->{method} && rand() < 0.3 } @others;
	my $keys = join ', ', @keys;
	return one_of(
		("CREATE INDEX ON $table ($keys)") x 3,
		"CREATE UNIQUE INDEX ON $table ($keys, id)",
		"CREATE INDEX ON $table ($keys) INCLUDE (id) WITH (fillfactor = 60)",
		"CREATE INDEX ON $table ((id % 7), $keys)",
		"CREATE INDEX ON $table USING brin (id)") . "$where;";
}

# The statements for the publisher and for the subscriber.
sub random_table
{
	my ($number) = @_;
	my $table = "t$number";
	my $violation = $number % 3 == 0 ? $violations[ ($seed + $number / 3) % @violations ] : '';
	my $partitioned = !$violation && rand() < 0.3;

	# The first table's indexes do not fit in memory.
	my $rows = $number == 1 ? 25000 : $violation ? 300 : one_of(0, 1, 50, 300, 300, 1000);
	my @pool = $rows > 1000 ? grep { !$_->{method} } @kinds : @kinds;
	my @columns = map { +{ %{ one_of(@pool) }, name => "c$_" } } 1 .. 1 + int rand 9;

	$_->{value} = "CASE WHEN random() < 0.8 THEN $_->{value} END"
	  for grep { rand() < 0.5 } @columns;
	push @columns,
	  { name => 'odd', type => 'int', value => 'nullif(g, 77)' },
	  { name => 'word', type => 'varchar', value => "CASE g WHEN 77 THEN 'long' ELSE 'ok' END" },
	  { name => 'low', type => 'int', value => 'CASE g WHEN 77 THEN -3000000 END' },
	  { name => 'twin', type => 'int', value => 'CASE g WHEN 77 THEN 7 ELSE g END' },
	  { name => 'feeling', type => 'mood', value => "CASE g WHEN 77 THEN 'wild'::mood END" }
	  if $violation;

	my $on_pub = <<~"SQL";
		CREATE TABLE $table (id int PRIMARY KEY, @{[ join ', ', map { "$_->{name} $_->{type}" } @columns ]});
		INSERT INTO $table SELECT g, @{[ join ', ', map { $_->{value} } @columns ]}
		FROM (SELECT g, (random() * 2e6 - 1e6)::int r FROM generate_series(1, $rows) g) s;
		SQL

	my @local = shuffle 'id int PRIMARY KEY', 'gone int8', (rand() < 0.5 ? one_of(@extras) : ()),
	  map { "$_->{name} " . one_of(@{ $_->{local} // [ $_->{type} ] }) } @columns;
	my $options = one_of('', '', 'WITH (fillfactor = 40)', 'WITH (toast_tuple_target = 200)');
	my $on_sub = "CREATE TABLE $table (@{[ join ', ', @local ]}) "
	  . ($partitioned ? 'PARTITION BY HASH (id)' : $options) . ';';

	# The second leaf has another layout.
	$on_sub .= <<~"SQL" if $partitioned;
		CREATE TABLE ${table}_0 PARTITION OF $table FOR VALUES WITH (MODULUS 2, REMAINDER 0) $options;
		CREATE TABLE ${table}_1 (@{[ join ', ', reverse @local ]});
		ALTER TABLE $table ATTACH PARTITION ${table}_1 FOR VALUES WITH (MODULUS 2, REMAINDER 1);
		SQL
	$on_sub .= "ALTER TABLE $table DROP gone;";
	$on_sub .= "ALTER TABLE $table ADD later int DEFAULT 5 CHECK (later > 0);" if rand() < 0.3;
	$on_sub .= ($violation =~ s/%t/$table/r) . ';';
	$on_sub .= random_index($table, grep { $_->{name} =~ /^c/ } @columns)
	  for 1 .. ($number == 1 ? 5 : int rand 5);
	return ($on_pub, $on_sub);
}

my ($on_pub, $on_sub) = ("$types SELECT setseed(1.0 / $seed);\n", <<~"SQL");
	CREATE TYPE few_moods AS ENUM ('calm');
	$types
	CREATE EXTENSION amcheck;
	CREATE EXTENSION pg_visibility;
	CREATE FUNCTION value_of(query text, OUT value text) LANGUAGE plpgsql
	AS 'BEGIN EXECUTE query INTO value; END';
	SQL
for my $number (1 .. $ntables)
{
	my @statements = random_table($number);

	$on_pub .= "$statements[0]\n";
	$on_sub .= "$statements[1]\n";
}
note $on_sub;
sql($pub, $on_pub);
sql($_, $on_sub) for $sub, $minimal;

$sub->backup('backup');
my $standby = PostgreSQL::Test::Cluster->new('standby');
$standby->init_from_backup($sub, 'backup', has_streaming => 1);
$standby->start;

my $leaves = <<~'SQL';
	(SELECT oid, relname, reltoastrelid FROM pg_class
	WHERE relkind = 'r' AND relnamespace = 'public'::regnamespace OFFSET 0) c
	SQL
my $index_check = <<~"SQL";
	SELECT bt_index_parent_check(i.oid, true) FROM pg_class i JOIN pg_am a ON a.oid = relam
	WHERE amname = 'btree' AND relkind = 'i' AND (relnamespace = 'public'::regnamespace
		OR i.oid IN (SELECT indexrelid FROM pg_index JOIN $leaves ON indrelid = reltoastrelid))
	SQL

sub contents
{
	my ($node) = @_;

	return sql($node, <<~"SQL");
		SELECT relname, value_of(format(
			'SELECT concat(count(*), '' '', sum(hashtext(t::text))) FROM %I t', relname))
		FROM $leaves ORDER BY 1
		SQL
}

# What amcheck and pg_visibility find, and the pages that a vacuum would still write to.
sub damage
{
	my ($node) = @_;

	return sql($node, <<~"SQL") =~ s/^\n+|\n+$//gr;
		SELECT relname, v.* FROM $leaves, verify_heapam(oid, check_toast => true) v;
		$index_check;
		SELECT relname, v FROM $leaves, unnest(ARRAY[oid, nullif(reltoastrelid, 0)]) r, LATERAL (
			SELECT pg_check_frozen(r)::text UNION ALL SELECT pg_check_visible(r)::text UNION ALL
			SELECT p::text FROM pg_visibility(r) p
			WHERE NOT (all_visible AND all_frozen AND pd_all_visible)
				AND (all_visible OR pd_all_visible OR r <> oid OR value_of(format(
					'SELECT 1 FROM %I WHERE ctid = ''(%s,1)''', relname, blkno)) IS NOT NULL)) f(v);
		SELECT relname FROM pg_class WHERE relname ~ '^pg_syncpool_stage';
		SQL
}

# Syncs, and returns each table's error without what depends on where it was found.
sub sync
{
	my ($node, $staged, $split, $direct) = @_;

	reload_settings(
		$node,
		'syncpool.defer_indexes_threshold' => $staged,
		'syncpool.split_threshold' => $split,
		'syncpool.direct_load' => $direct);
	subscribe($pub, $node, name => $node->name);
	wait_sql($node,
		"SELECT bool_and(state = 'ready' OR last_error IS NOT NULL) FROM syncpool.tables");
	my $errors = sql($node, <<~'SQL');
		SELECT relid::text, substring(last_error FROM '^[^\n]*?(?= \((?:Key|Failing)|\n|$)')
		FROM syncpool.tables WHERE state <> 'ready' ORDER BY 1
		SQL
	sql($node, 'DROP SUBSCRIPTION ' . $node->name);
	return $errors;
}

sub empty
{
	my ($node) = @_;
	sql($node, 'TRUNCATE ' . join ', ', map { "t$_" } 1 .. $ntables);
	return;
}

my $errors = sync($sub, -1, -1, 'off');
my $expected = contents($sub);
note $errors;
is(scalar split(/\n/, $errors), int($ntables / 3), 'COPY fails where a row breaks a rule');

empty($sub);
is(sync($sub, -1, -1, 'on'), $errors, 'without a stage: the errors are those of COPY');
is(contents($sub), $expected, '... and so are the rows');
is(sql($sub, $index_check) =~ s/\n//gr, '', '... and the indexes are whole');

sub stored_ok
{
	my ($node, $name) = @_;

	is(contents($node), $expected, "$name: the rows are those of COPY");
	is(damage($node), '', "$name: heaps and indexes are whole, and every page is frozen");
	return;
}

for my $case (
	[ $minimal, 'wal_level = minimal', 0, '64kB', 'on' ],
	[ $sub, 'ordinary path', 0, '64kB', 'off' ],
	[ $sub, 'direct path', 0, '64kB', 'on' ])
{
	my ($node, $name, @settings) = @$case;

	empty($node);
	is(sync($node, @settings), $errors, "$name: the errors are those of COPY");
	stored_ok($node, $name) if $name eq 'ordinary path';
}

$sub->wait_for_catchup($standby);
$standby->promote;
stored_ok($standby, 'promoted standby');

for my $node ($sub, $minimal)
{
	$node->stop('immediate');
	$node->start;
	stored_ok($node, 'crash of ' . $node->name);
}

done_testing();
