# No code runs, and nothing is read, with more privilege than in core's worker

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/../lib";
use SyncpoolTest;
use Test::More;

my $pub = new_publisher(conf => 'autovacuum = off');
my $sub = new_subscriber(conf => <<~'CONF');
	syncpool.split_threshold = 1MB
	syncpool.defer_indexes_threshold = 1MB
	max_sync_workers_per_subscription = 2
	CONF

sql($pub, <<~'SQL');
	CREATE ROLE alice;
	GRANT ALL ON SCHEMA public TO alice;
	CREATE EXTENSION earthdistance VERSION '1.1' CASCADE;
	CREATE FUNCTION trusted() RETURNS int IMMUTABLE RETURN 1;

	SET ROLE alice;
	CREATE FUNCTION f() RETURNS int IMMUTABLE LANGUAGE plpgsql
		AS $$BEGIN RAISE LOG 'alice''s code runs as %', current_user; RETURN 1; END$$;
	CREATE FUNCTION plus(int, int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT $1 + public.f()';
	CREATE OPERATOR ### (FUNCTION = plus, LEFTARG = int, RIGHTARG = int);
	CREATE DOMAIN checked AS int CHECK (VALUE > -f());
	CREATE TYPE mood AS ENUM ('good', 'bad');

	RESET ROLE;
	CREATE FUNCTION wrapper() RETURNS int IMMUTABLE RETURN f();
	CREATE FUNCTION quoted() RETURNS int IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN public.f(); END';
	CREATE FUNCTION inlined(int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT $1 + public.f()';
	CREATE FUNCTION defaulted(int DEFAULT f()) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT $1';
	CREATE DOMAIN trusted_checked AS int CHECK (VALUE > -f());
	SQL

# What alice adds to a table of hers, and whether it may still be read in block ranges.
my %tables = (
	expression => [ 0, 'CREATE INDEX ON @ ((id + f()))' ],
	predicate => [ 0, 'CREATE INDEX ON @ (id) WHERE id > f()' ],
	statistics => [ 0, 'CREATE STATISTICS s ON (id + f()) FROM @' ],
	operator => [ 0, 'CREATE INDEX ON @ ((id ### 1))' ],
	domain => [ 0, 'CREATE INDEX ON @ ((id::checked + 1))' ],
	domain_check => [ 0, 'CREATE INDEX ON @ ((id::trusted_checked + 1))' ],
	wrapped => [ 0, 'CREATE INDEX ON @ ((id + wrapper()))' ],
	quoted => [ 0, 'CREATE INDEX ON @ ((id + quoted()))' ],
	inlined => [ 0, 'CREATE INDEX ON @ (inlined(id))' ],
	default_argument => [ 0, 'CREATE INDEX ON @ ((id + defaulted()))' ],
	check_constraint => [ 1, 'ALTER TABLE @ ADD CHECK (id > -f())' ],
	built_in => [ 1, 'CREATE INDEX ON @ ((id + 1)) WHERE lower(note) > $$a$$' ],
	enum => [ 1, 'CREATE INDEX ON @ (id) WHERE $$good$$::mood < $$bad$$' ],
	superusers => [ 1, 'CREATE INDEX ON @ ((id + trusted()))' ],
	earth_index => [ 0, 'CREATE INDEX ON @ USING gist (ll_to_earth(id, id))' ]);

# Later versions cannot create it: planning fails without a search_path.
delete $tables{earth_index} if major_version($pub) >= 17;

for my $name (sort keys %tables)
{
	my $table = "t_$name";
	my $create = "CREATE TABLE $table (id int PRIMARY KEY, note text);";

	sql($sub, $create);
	sql($pub, <<~"SQL");
		SET ROLE alice;
		$create
		INSERT INTO $table SELECT i, repeat('x', 1800) FROM generate_series(1, 2500) i;
		@{[ $tables{$name}[1] =~ s/@/$table/r ]}
		SQL
}
sql($pub, <<~'SQL');
	CREATE PUBLICATION pub FOR ALL TABLES;
	ALTER ROLE CURRENT_USER SET constraint_exclusion = on
	SQL

my $ran = qr/LOG:  alice's code runs as/;
my $since = log_position($pub);
subscribe($pub, $sub);
wait_ready($sub);
is(log_count($pub, $ran, $since), 0, "the sync runs none of the table owner's code");

for my $name (sort keys %tables)
{
	my $in_ranges = grep { $_->{sql} =~ /ctid/ } copy_statements($pub, $since, "t_$name");

	is($in_ranges ? 1 : 0, $tables{$name}[0], "$name: " . ($in_ranges ? 'split' : 'plain COPY'));
}

$since = log_position($pub);
is(sql($sub, "SELECT relid, detail FROM syncpool.verify('sub') WHERE result <> 'equal'"),
	'', 'verify can compare them all');
is(log_count($pub, $ran, $since), 0, "verify runs none of the table owner's code");

$since = log_position($pub);
sql($sub, "SELECT FROM syncpool.$_('sub')") for qw(check check_switchover compare_schema);
is(log_count($pub, $ran, $since), 0, 'nor do the checks');

$since = log_position($pub);
sql($sub, 'DELETE FROM t_expression WHERE id = 7');
sql_error($sub, "SELECT FROM syncpool.$_('sub', 't_expression')") for qw(diff repair);
is(log_count($pub, $ran, $since), 0, 'nor do diff and repair');
sql($sub, "SELECT syncpool.resync('sub', 't_expression')");
wait_ready($sub);

# The comparison plans a query over each table, which shows that the traps work.
sql($pub, 'DROP INDEX IF EXISTS t_earth_index_ll_to_earth_idx');
$since = log_position($pub);
sync_ok($pub, $sub, 'tables that are not safe to plan');
ok(log_count($pub, $ran, $since), 'a planned query does run that code');

unsubscribe($sub);

SKIP:
{
	skip 'subscriptions have been safe for other roles since 16', 1 if major_version($sub) < 16;

	# On the subscriber, whatever belongs to a table runs as the table's owner.
	my $columns = 'id int PRIMARY KEY, note text, n';
	sql($pub, <<~"SQL");
		CREATE TABLE small ($columns int);
		CREATE TABLE large ($columns int);
		INSERT INTO small SELECT i, 'x', i FROM generate_series(1, 10) i;
		INSERT INTO large SELECT i, repeat('x', 1800), i FROM generate_series(1, 1500) i;
		CREATE PUBLICATION local FOR TABLE small, large;
		CREATE TABLE secret ($columns int);
		INSERT INTO secret VALUES (1, 'secret', 1)
		SQL
	sql($sub, <<~'SQL');
		CREATE ROLE alice LOGIN;
		GRANT ALL ON SCHEMA public TO alice;
		SET ROLE alice;
		CREATE FUNCTION f(int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$
		BEGIN
			IF current_user <> 'alice' THEN RAISE LOG 'alice''s code runs as %', current_user; END IF;
			RETURN $1;
		END$$;
		CREATE DOMAIN checked AS int CHECK (f(VALUE) > -f(1))
		SQL
	sql($sub, <<~"SQL") for 'small', 'large';
		SET ROLE alice;
		CREATE TABLE $_ ($columns checked, d int DEFAULT f(1),
			g int GENERATED ALWAYS AS (f(id) + f(1)) STORED, CHECK (f(id) > -f(1)));
		CREATE INDEX ON $_ ((f(id) + f(1))) WHERE id > -f(1);
		CREATE STATISTICS ON (f(id) - f(1)) FROM $_
		SQL

	subscribe_until(
		$pub, $sub, 'after-copy-commit',
		sub { sql($pub, 'UPDATE small SET n = 2; UPDATE large SET n = 2 WHERE id < 5') },
		publication => 'local');
	clear_stop_point($sub, 'after-copy-commit');
	wait_ready($sub);
	wait_sql($sub, 'SELECT count(*) FROM syncpool.workers', 0);
	is(log_count($sub, $ran), 0, "the sync runs a local table's code as its owner");

	sql($sub, 'DELETE FROM small WHERE id = 1');
	$since = log_position($sub);
	my @calls = (
		(map { "$_('sub')" } qw(verify check check_switchover compare_schema sync_sequences)),
		(map { "$_('sub', 'small')" } qw(diff repair resync)));
	for my $call (@calls)
	{
		$since = log_position($sub);
		sql($sub, "SELECT FROM syncpool.$call");
		wait_ready($sub);
		is(log_count($sub, $ran, $since), 0, "so does $call");
	}

	# A superuser has lent this subscription credentials that its owner does not have.
	sql($sub, <<~'SQL');
		ALTER SUBSCRIPTION sub SET (password_required = false);
		ALTER SUBSCRIPTION sub OWNER TO alice;
		ALTER TABLE small RENAME TO secret
		SQL
	@calls = grep { !/sync_sequences/ } @calls;
	push @calls, "retry('sub')", "set_enabled('sub', false)", "prioritize('sub', 'small')";
	like(
		sql_error($sub, 'SET ROLE alice; SELECT FROM syncpool.' . s/small/secret/r),
		qr/password_required=false is superuser-only/,
		"password_required = false: the owner may not call $_") for @calls;
	is(sql($sub, "SET ROLE alice; SELECT syncpool.wait('sub')"), 't', '... but may wait');

	# Not even a superuser's call reads a table that is not published.
	$since = log_position($pub);
	sql_error($sub, "SELECT FROM syncpool.$_('sub', 'secret')") for qw(verify diff repair resync);
	wait_sql($sub,
		"SELECT last_error IS NOT NULL FROM syncpool.tables WHERE relid = 'secret'::regclass");
	is(log_count($pub, qr/(?:COPY|FROM(?: ONLY)?) "?public"?\."?secret\b/, $since),
		0, 'an unpublished table of the same name is never read');
}

done_testing();
