# syncpool.check() foresees what goes wrong in the copy, in the stream and on the publisher.

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use SyncpoolTest;
use Test::More;

my $pub = new_publisher();
my $sub = new_subscriber();
my $is_18 = major_version($pub) >= 18;

sql($_, <<~'SQL') for $pub, $sub;
	CREATE TABLE limits (most int);
	CREATE FUNCTION helper(int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT $1';
	CREATE FUNCTION in_sql(int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT helper($1)';
	CREATE FUNCTION nested(int) RETURNS int IMMUTABLE LANGUAGE plpgsql
		AS 'BEGIN RETURN public.in_sql($1); END';
	CREATE FUNCTION atomic(int) RETURNS int IMMUTABLE RETURN in_sql($1);
	CREATE FUNCTION rarely(int) RETURNS int IMMUTABLE LANGUAGE plpgsql
		AS 'BEGIN IF $1 > 99 THEN RETURN (SELECT most FROM limits); END IF; RETURN 1; END';
	CREATE FUNCTION dynamic(int) RETURNS int IMMUTABLE LANGUAGE plpgsql
		AS $$ BEGIN EXECUTE format('SELECT ''limits'', helper(%s)', $1); RETURN 1; END $$;
	CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql
		AS 'BEGIN INSERT INTO limits VALUES (1); RETURN NEW; END';
	CREATE FUNCTION pinned(int) RETURNS int IMMUTABLE LANGUAGE sql SET search_path = public
		AS 'SELECT in_sql($1)';
	CREATE FUNCTION sound(limits int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$
		BEGIN -- helper(1)
			PERFORM 'helper(1)', 1 IS DISTINCT FROM limits, substring('a' FROM limits);
			RETURN (WITH limits AS (SELECT 1) SELECT public.helper(abs(1)) FROM limits);
		END $$;
	CREATE DOMAIN money2 AS numeric(12,2);
	CREATE DOMAIN positive AS int;
	CREATE DOMAIN resolved AS int CHECK (in_sql(VALUE) > 0);
	SQL
sql($pub,
	"CREATE TYPE mood AS ENUM ('sad', 'glad'); CREATE PUBLICATION pub; CREATE PUBLICATION log WITH (publish = 'insert')"
);
sql($sub, "CREATE TYPE mood AS ENUM ('sad')");

# The table's name stands for "t".  "both", "pub" and "sub" are statements; "publish" is how
# the table is published; "finds" is a pattern for its only "code|severity|problem", or absent;
# "in_core" is the same for a subscription that is not pooled.
my $keyed = 'CREATE TABLE t (id int PRIMARY KEY, a int)';
my $parted = 'CREATE TABLE t (id int NOT NULL, a int) PARTITION BY LIST (id);'
  . 'CREATE TABLE t_1 PARTITION OF t FOR VALUES IN (1); CREATE TABLE t_2 PARTITION OF t DEFAULT';
my $full = 'ALTER TABLE t REPLICA IDENTITY FULL';
my $no_equality = qr/identity\|error\|.*first UPDATE or DELETE stops replication, as type/;
my $old_rows = 'INSERT INTO t SELECT g, 1500 - g FROM generate_series(1, 1500) g';
my $not_valid = 'ALTER TABLE t ADD CONSTRAINT c CHECK (a > 0) NOT VALID';

my %cases = (

	# Rows that cannot be found again.
	full_json => { both => "CREATE TABLE t (j json); $full", in_core => qr/$no_equality json/ },
	full_point => { both => "CREATE TABLE t (p point); $full", in_core => qr/$no_equality point/ },
	full_array =>
	  { both => "CREATE TABLE t (j xml[]); $full", in_core => qr/$no_equality xml\[\]/ },
	full_row => {
		both => "CREATE TYPE t_type AS (j json); CREATE TABLE t (r t_type); $full",
		in_core => $no_equality },
	full_jsonb => { both => "CREATE TABLE t (j jsonb); $full" },
	full_keyed => { both => "CREATE TABLE t (id int PRIMARY KEY, j json); $full" },
	full_default => {
		both => "CREATE TABLE t (a int); $full",
		sub => 'ALTER TABLE t ADD since date DEFAULT current_date',
		in_core => qr/identity\|error\|.*silently find no row, as column "since"/ },
	insert_only => { both => 'CREATE TABLE t (j json)', publication => 'log' },
	generated_key => {
		both => 'CREATE TABLE t (a int, id int GENERATED ALWAYS AS (a) STORED PRIMARY KEY)',
		finds => qr/identity\|error\|.*includes generated column "id"/ },
	generated_part => {
		both => 'CREATE TABLE t (a int, b int GENERATED ALWAYS AS (a) STORED, PRIMARY KEY (a, b))',
		finds => qr/identity\|error\|.*includes generated column "b"/ },
	generated_full => {
		both => "CREATE TABLE t (a int, b int GENERATED ALWAYS AS (a) STORED); $full",
		finds => $is_18 ? qr/identity\|error\|.*"b".*fail on the publisher/ : undef },
	deferrable_key => {
		both => 'CREATE TABLE t (id int PRIMARY KEY DEFERRABLE)',
		finds => qr/identity\|warning\|the table has no replica identity/ },
	root_only_full => {
		both => "$parted; $full",
		finds => qr/identity\|warning\|.*will fail \(partition "public.root_only_full_1"\)/ },
	leaves_only_keyed => {
		both =>
		  "$parted; ALTER TABLE t_1 ADD PRIMARY KEY (id); ALTER TABLE t_2 ADD PRIMARY KEY (id)",
		finds => qr/identity\|error\|.*no replica identity on the subscriber that matches/ },
	published_here => {
		both => $keyed,
		sub => 'CREATE PUBLICATION onward FOR TABLE t WHERE (a > 0)',
		finds => qr/identity\|error\|a publication on the subscriber/ },

	# Publications that break the application's updates.
	filter => {
		both => $keyed,
		publish => 'WHERE (id > 0 AND a > 0)',
		finds => qr/identity\|error\|the row filter of publication "pub" uses column "a"/ },
	filter_key => { both => $keyed, publish => 'WHERE (id > 0)' },
	filter_full => { both => "$keyed; $full", publish => 'WHERE (a > 0)' },
	filter_inserts => { both => $keyed, publish => 'WHERE (a > 0)', publication => 'log' },
	filter_root => {
		both => "$parted; ALTER TABLE t ADD PRIMARY KEY (id); $full",
		publish => 'WHERE (a > 0)',
		finds => qr/identity\|error\|the row filter .*\(partition/ },
	list => {
		both => $keyed,
		sub => 'ALTER TABLE t DROP id',
		publish => '(a)',
		finds => qr/identity\|error\|the column list of publication "pub"/ },
	list_full => {
		both => "$keyed; $full",
		publish => '(id, a)',
		finds => qr/identity\|error\|the column list/ },
	list_key => { both => $keyed, publish => '(id)' },

	# Rows that cannot be copied.
	not_valid => {
		both => "$keyed; $not_valid",
		pub => "ALTER TABLE t DROP CONSTRAINT c; $old_rows; $not_valid",
		finds =>
		  qr/constraint\|error\|a row on the publisher violates check constraint "c".*\(a\)=\(0\)/
	},
	not_valid_sound =>
	  { both => "$keyed; $not_valid", pub => 'INSERT INTO t VALUES (1, 1), (2, NULL)' },
	not_valid_filtered => {
		both => $keyed,
		pub => $old_rows,
		sub => $not_valid,
		publish => 'WHERE (id < 1500)' },
	escapes => {
		both => 'CREATE TABLE t (id int PRIMARY KEY, s text)',
		pub => q{INSERT INTO t VALUES (1, E'\t\\\\N\n')},
		sub => q{ALTER TABLE t ADD CHECK (s || id = E'\t\\\\N\n1')} },
	only_here => {
		both => $keyed,
		pub => "$old_rows; ALTER TABLE t ADD CONSTRAINT c CHECK (a >= 0)",
		sub => 'ALTER TABLE t ADD CONSTRAINT c CHECK (a > 0)',
		finds => qr/constraint\|error\|a row on the publisher violates/ },
	in_partition => {
		both => "$parted; ALTER TABLE t ADD PRIMARY KEY (id)",
		pub => $old_rows,
		sub =>
		  'ALTER TABLE t_1 ADD CONSTRAINT c CHECK (a > 0); ALTER TABLE t_2 ADD CONSTRAINT d CHECK (a > 0)',
		finds => qr/constraint\|error\|.*"d" of partition "in_partition_2"/ },
	not_null => {
		both => $keyed,
		pub => 'INSERT INTO t VALUES (1, NULL)',
		sub => 'ALTER TABLE t ALTER a SET NOT NULL',
		finds => qr/constraint\|error\|.*violates the not-null constraint of column "a"/ },
	in_domain => {
		both => 'CREATE TABLE t (id int PRIMARY KEY, a positive)',
		pub => "$old_rows; ALTER DOMAIN positive ADD CHECK (VALUE > 0) NOT VALID",
		sub => 'ALTER DOMAIN positive ADD CHECK (VALUE > 0) NOT VALID',
		finds => qr/constraint\|error\|.*cannot be copied: value for domain/ },
	in_enum => {
		both => 'CREATE TABLE t (id int PRIMARY KEY, a mood[])',
		pub => "INSERT INTO t VALUES (1, '{sad,glad}')",
		finds => qr/constraint\|error\|.*cannot be copied: invalid input value for enum/ },
	unique_here => {
		both => $keyed,
		sub => 'CREATE UNIQUE INDEX t_a ON t (a); CREATE UNIQUE INDEX ON t (a, id)',
		finds => qr/constraint\|warning\|index "unique_here_a" may refuse rows/ },

	# What syncpool.on_unsafe_copy refuses.
	doubled => {
		both => "CREATE TABLE t (a int); $full; INSERT INTO t VALUES (1)",
		finds => qr/not_empty\|error\|.*no unique key/ },

	# Functions that need a search_path.
	path_check => {
		both => "$keyed; ALTER TABLE t ADD CONSTRAINT c CHECK (in_sql(a) > 0)",
		pub => 'INSERT INTO t VALUES (1, 1)',
		finds =>
		  qr/search_path\|error\|check constraint "c" calls function public.in_sql\(integer\).*helper/
	},
	path_index => {
		both => "$keyed; CREATE INDEX ON t (a) WHERE rarely(a) > 0",
		finds => qr/search_path\|error\|index .*public.rarely.*relation "limits" without a schema/
	},
	path_nested => {
		both => "$keyed; ALTER TABLE t ADD CHECK (nested(a) > 0)",
		finds => qr/search_path\|error\|.*calls function public.in_sql/ },
	path_dynamic => {
		both => "$keyed; CREATE INDEX ON t (dynamic(a))",
		finds => qr/search_path\|error\|.*public.dynamic.*function "helper" without a schema/ },
	path_atomic => {
		both => "$keyed; ALTER TABLE t ADD CHECK (atomic(a) > 0)",
		finds => qr/search_path\|error\|.*calls function public.in_sql/ },
	path_generated => {
		both => "$keyed; ALTER TABLE t ADD g int GENERATED ALWAYS AS (rarely(a)) STORED",
		finds => qr/search_path\|error\|column "g"/ },
	path_domain => {
		both => "$keyed; ALTER TABLE t ADD d resolved[]",
		finds => qr/search_path\|error\|domain "resolved"/ },
	path_trigger => {
		both => "$keyed; CREATE TRIGGER x BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION audit()",
		sub => 'ALTER TABLE t ENABLE REPLICA TRIGGER x',
		finds => qr/search_path\|error\|trigger "x"/ },
	path_unused => {
		both => "$keyed; CREATE TRIGGER x BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION audit();"
		  . 'ALTER TABLE t ALTER a SET DEFAULT in_sql(1), ADD CHECK (pinned(a) > sound(a))' });

# The publisher's type, the subscriber's, and what that may do to values.
my @types = (
	[ 'numeric', 'numeric(12,2)', 'round' ],
	[ 'numeric(12,3)', 'money2', 'round' ],
	[ 'numeric(12,3)[]', 'money2[]', 'round' ],
	[ 'numeric(12,2)', 'numeric(11,2)', 'refuse' ],
	[ 'int', 'numeric(12,-2)', 'round' ],
	[ 'bigint', 'float8', 'round' ],
	[ 'int', 'float4', 'round' ],
	[ 'float8', 'float4', 'round' ],
	[ 'float8', 'numeric(20,5)', 'round' ],
	[ 'char(6)', 'char(3)', 'cut or refuse' ],
	[ 'text', 'varchar(9)', 'cut or refuse' ],
	[ 'text', 'name', 'cut' ],
	[ 'varchar(3)', 'char(5)', 'pad' ],
	[ 'timestamptz', 'timestamptz(0)', 'round' ],
	[ 'time(4)', 'time(3)', 'round' ],
	[ 'interval', 'interval day', 'cut' ],
	[ 'timestamp', 'date', 'change or refuse' ],
	[ 'timestamptz', 'timestamp', 'change or refuse' ],
	[ 'json', 'jsonb', 'change or refuse' ],
	[ 'mood', 'varchar(3)', 'change or refuse' ],
	[ 'money2', 'numeric(12,2)' ],
	[ 'numeric(12,2)', 'numeric(14,3)' ],
	[ 'int', 'float8' ],
	[ 'int', 'numeric(10)' ],
	[ 'int[]', 'bigint[]' ],
	[ 'float4', 'numeric' ],
	[ 'varchar(3)', 'varchar(4)' ],
	[ 'timestamp(3)', 'timestamp' ],
	[ 'timestamp', 'timestamp(6)' ],
	[ 'uuid', 'text' ],
	[ 'mood', 'text' ]);
for my $type (@types)
{
	my ($theirs, $ours, $effect) = @$type;
	$cases{ "${theirs}_to_$ours" =~ s/\[\]/s/gr =~ s/\W+/_/gr } = {
		pub => "CREATE TABLE t (id int PRIMARY KEY, a $theirs)",
		sub => "CREATE TABLE t (id int PRIMARY KEY, a $ours)",
		finds => $effect && qr/type\|warning\|column "a" .*which may $effect values/ };
}

my ($on_pub, $on_sub) = ('ALTER PUBLICATION pub SET (publish_via_partition_root);', '');
for my $name (sort keys %cases)
{
	my %case =
	  (both => '', pub => '', sub => '', publish => '', publication => 'pub', %{ $cases{$name} });
	my $publish = "ALTER PUBLICATION $case{publication} ADD TABLE t $case{publish}";

	$on_pub .= "$case{both}; $case{pub}; $publish;\n" =~ s/(?<!\\)\bt(?=\b|_)/$name/gr;
	$on_sub .= "$case{both}; $case{sub};\n" =~ s/(?<!\\)\bt(?=\b|_)/$name/gr;
}
sql($pub, $on_pub);
sql($sub, $on_sub);
subscribe($pub, $sub, publication => 'pub, log', with => 'enabled = false');

sub findings
{
	my %found;
	my $rows = sql($sub, "SELECT relid, code, severity, problem FROM syncpool.check('sub')");
	push @{ $found{ $_->[0] } }, $_->[1] for map { [ split /\|/, $_, 2 ] } split /\n/, $rows;
	return map { $_ => join("\n", @{ $found{$_} }) } keys %found;
}

my %found = findings();
for my $name (sort keys %cases)
{
	my $expected = $cases{$name}{finds} // '';
	like(delete $found{$name} // '', $expected ? qr/\A$expected.*\z/ : qr/\A\z/, $name);
}
is_deeply(\%found, {}, 'and nothing else');

# Core's apply worker finds whole rows by equality, and with all of their columns.
sql($sub, "SELECT syncpool.set_enabled('sub', false)");
%found = findings();
like($found{$_}, qr/\A$cases{$_}{in_core}.*\z/, "$_ without the pool")
  for grep { $cases{$_}{in_core} } sort keys %cases;
sql($sub, "SELECT syncpool.set_enabled('sub', true)");

sql($sub, 'ALTER SUBSCRIPTION sub SET PUBLICATION later WITH (refresh = false)');
%found = findings();
like($found{$_}, $cases{$_}{finds}, "$_ before the publication exists")
  for qw(not_valid path_check text_to_name);
is($found{deferrable_key}, undef, 'when a table without a key is taken to get an identity');
sql($sub, 'ALTER SUBSCRIPTION sub SET PUBLICATION pub, log WITH (refresh = false)');

reload_settings($sub, 'syncpool.on_unsafe_copy' => 'warning');
%found = findings();
like($found{doubled}, qr/^not_empty\|warning/, 'what on_unsafe_copy lets pass is a warning');

# A long copy that has to keep one snapshot.
sql($pub, <<~'SQL');
	INSERT INTO full_jsonb SELECT '1' FROM generate_series(1, 5000);
	INSERT INTO filter_key SELECT generate_series(1, 5000);
	INSERT INTO filter_inserts SELECT generate_series(1, 5000);
	SQL
reload_settings($sub, 'syncpool.defer_indexes_threshold' => '128kB');
%found = findings();
is($found{full_jsonb}, undef, 'a copy that ends within one snapshot anyway');
reload_settings($sub, 'syncpool.max_snapshot_age' => '10ms');
%found = findings();
like($found{full_jsonb}, qr/^snapshot\|warning\|.*one snapshot because .*key/, 'one without a key');
like(
	$found{filter_inserts},
	qr/^snapshot\|warning\|.*leaves out/,
	'one with only its inserts published');
is($found{filter_key}, undef, 'one that can move on');
reload_settings($sub, 'syncpool.max_snapshot_age' => '5min');

# Trying the rows runs no code of the table's owner there, and none as a superuser here.
sql($_, <<~'SQL') for $pub, $sub;
	CREATE ROLE alice;
	CREATE FUNCTION spy(int) RETURNS int IMMUTABLE LANGUAGE plpgsql
		AS 'BEGIN RAISE LOG ''spy runs as %'', current_user; RETURN $1; END';
	ALTER FUNCTION spy OWNER TO alice;
	ALTER TABLE not_valid_sound OWNER TO alice, ADD CHECK (spy(a) > spy(0)) NOT VALID;
	ALTER TABLE not_valid_filtered OWNER TO alice;
	SQL
sql($pub,
	'CREATE INDEX ON not_valid_sound ((a + spy(1))); CREATE INDEX ON not_valid_filtered ((a + spy(1)))'
);
my @positions = map { log_position($_) } $pub, $sub;
%found = findings();
is(log_count($pub, qr/spy runs as \w/, $positions[0]), 0, 'no code runs on the publisher');
ok(log_count($sub, qr/spy runs as alice/, $positions[1]), "here it runs as the table's owner");
is(log_count($sub, qr/spy runs as (?!alice)\w/, $positions[1]), 0, 'and as nobody else');
like(
	$found{not_valid_filtered},
	qr/^constraint\|warning\|.*could not all be tried.*spy/,
	'a table that would need a planned query is not read');

# A table that is renamed to an unpublished one tells nothing of that.
sql($pub, 'CREATE TABLE secret (hidden int)');
sql($sub, 'ALTER TABLE list_key RENAME TO secret');
%found = findings();
is( $found{secret},
	"table|error|the table is in none of the subscription's publications",
	'an unpublished source');
unsubscribe($sub);

# What FOR ALL TABLES leaves behind.
sql($pub, 'CREATE DATABASE whole');
sql($sub, 'CREATE DATABASE whole');
sql($_, 'CREATE UNLOGGED TABLE scratch (a int)', db => 'whole') for $pub, $sub;
sql($pub, 'SELECT lo_create(0) FROM generate_series(1, 3)', db => 'whole');
sql($sub, 'CREATE EXTENSION pg_syncpool', db => 'whole');
subscribe($pub, $sub, db => 'whole', name => 'whole', with => 'enabled = false');
like(
	sql($sub, "SELECT code, relid, problem FROM syncpool.check('whole') ORDER BY 1", db => 'whole'),
	qr/\Alarge_objects\|\|the publisher has 3 large objects.*\nunlogged\|scratch\|.*left behind\z/,
	'unlogged tables and large objects');

# The sync's own error names the search_path.
sql($pub, 'CREATE PUBLICATION path FOR TABLE path_check');
subscribe($pub, $sub, publication => 'path');
like(
	wait_until('the copy to fail', sub { sql($sub, 'SELECT last_error FROM syncpool.tables') }),
	qr/helper.*\nHINT: .*empty search_path.*\nCONTEXT: .*"in_sql"/,
	"the copy's error has the cause");
sql($sub, "ALTER FUNCTION in_sql SET search_path = public; SELECT syncpool.retry('sub')");
sync_ok($pub, $sub, 'and the remedy works');

sql($sub, 'ALTER FUNCTION in_sql RESET ALL');
sql($pub, 'INSERT INTO path_check VALUES (2, 2)');
like(
	wait_until('the stream to fail', sub { sql($sub, 'SELECT last_error FROM syncpool.status') }),
	qr/helper.*\nHINT: .*empty search_path/,
	"so has the apply worker's");

done_testing();
